#include "pullback/dataset.h"

#include <sys/mman.h>

#include <cstring>

#include "base/strided.h"
#include "base/type.h"
#include "io/npy.h"

namespace pullback {
namespace internal {
namespace {

using Arrays = std::map<std::string, TensorView>;

int64_t CountExamples(const Arrays& arrays) {
  Require(!arrays.empty(), "a dataset needs at least one array");
  const auto& [first_name, first] = *arrays.begin();
  for (const auto& [name, array] : arrays) {
    Require(array.rank() > 0, "the array \"", name, "\" is a scalar, and has no axis of examples");
    Require(array.shape()[0] == first.shape()[0], "the array \"", name, "\" has ", array.shape()[0],
            " examples, but \"", first_name, "\" has ", first.shape()[0]);
  }
  return first.shape()[0];
}

void RequireInRange(const Minibatch& examples, int64_t size) {
  for (const int64_t example : examples) {
    Require(example >= 0 && example < size, "there is no example ", example, " among ", size);
  }
}

Tensor PickRows(const TensorView& array, const Minibatch& examples) {
  RequireInRange(examples, array.shape()[0]);
  Extents shape = array.shape();
  shape[0] = std::ssize(examples);
  Tensor picked(array.dtype(), shape);
  const Extents row_shape(shape.begin() + 1, shape.end());
  const Extents row_strides(array.strides().begin() + 1, array.strides().end());
  const int64_t row_bytes = ElementCount(row_shape) * SizeOf(array.dtype());
  const bool dense = IsDense(row_shape, row_strides);
  for (int64_t i = 0; i < shape[0] && row_bytes > 0; ++i) {
    const std::byte* row = static_cast<const std::byte*>(array.data()) +
                           examples[i] * array.strides()[0] * SizeOf(array.dtype());
    if (dense) {
      std::memcpy(static_cast<std::byte*>(picked.data()) + i * row_bytes, row, row_bytes);
    } else {
      CopyElements({array.dtype(), row, row_shape, row_strides}, RowOf(picked, i));
    }
  }
  return picked;
}

struct MappedNpy {
  explicit MappedNpy(const std::filesystem::path& path) {
    const InputFile file(path);
    Require(file.size() > 0, "the file is empty");
    void* memory = mmap(nullptr, file.size(), PROT_READ, MAP_SHARED, file.descriptor(), 0);
    Require(memory != MAP_FAILED, "cannot map it");
    bytes.reset(static_cast<char*>(memory),
                [size = file.size()](char* start) { munmap(start, size); });
    layout = ReadNpyHeader({bytes.get(), file.size()});
  }

  TensorView View() const { return layout.View(bytes.get() + layout.data_offset); }

  std::shared_ptr<char> bytes;
  NpyLayout layout;
};

class PaddedExamples {
 public:
  PaddedExamples(std::vector<NamedTensors> examples, PaddedDatasetOptions options)
      : examples_(std::move(examples)), options_(std::move(options)) {
    Require(!options_.padded.empty() && options_.multiple > 0,
            "padding needs an array to pad, and a positive multiple");
    for (size_t i = 0; i < examples_.size(); ++i) {
      Within([&] { return Text("example ", i); }, [&] { AddMask(examples_[i]); });
    }
    for (const auto& [name, value] : options_.fill) {
      Require(std::ranges::count(options_.padded, name) > 0, "\"", name,
              "\" has a value to pad with, but is not among the padded arrays");
      if (examples_.empty()) continue;
      const DType dtype = examples_[0].at(name).dtype();
      const Tensor& fill = fills_[name] = Tensor::Scalar(value).Cast(dtype);
      Require(IsFloat(dtype) || fill.item() == value, "\"", name, "\" cannot be padded with ",
              value, ", which does not fit ", dtype);
    }
  }

  int64_t size() const { return std::ssize(examples_); }

  int64_t PaddedLength(int64_t example) const {
    return (examples_[example].at(options_.mask).size() + options_.multiple - 1) /
           options_.multiple * options_.multiple;
  }

  NamedTensors Read(const Minibatch& chosen) const {
    RequireInRange(chosen, size());
    int64_t length = 0;
    for (const int64_t example : chosen) length = std::max(length, PaddedLength(example));
    NamedTensors batch;
    for (int64_t row = 0; const int64_t example : chosen) {
      for (const auto& [name, array] : examples_[example]) {
        Extents shape = array.shape();
        if (IsPadded(name)) shape[0] = length;
        shape.insert(shape.begin(), std::ssize(chosen));
        if (row == 0) batch[name] = Padding(name, array.dtype(), shape);
        const Tensor& stacked = batch.at(name);
        std::ranges::copy(BytesOf(array), static_cast<char*>(RowOf(stacked, row).data()));
      }
      ++row;
    }
    return batch;
  }

 private:
  bool IsPadded(const std::string& name) const {
    return name == options_.mask || std::ranges::count(options_.padded, name) > 0;
  }

  Tensor Padding(const std::string& name, DType dtype, const Extents& shape) const {
    if (!fills_.contains(name)) return {dtype, shape};
    return Tensor(TensorView(dtype, fills_.at(name).data(), shape, Extents(shape.size(), 0)));
  }

  void AddMask(NamedTensors& example) const {
    Arrays padded;
    for (const std::string& name : options_.padded) {
      Require(example.contains(name), "it has no array \"", name, "\"");
      padded.emplace(name, example.at(name));
    }
    const std::vector<int32_t> ones(CountExamples(padded), 1);
    Require(
        example.emplace(options_.mask, Tensor(TensorView(ones)).Cast(options_.mask_dtype)).second,
        "it already has an array \"", options_.mask, "\"");
    const auto alike = [&](const auto& a, const auto& b) {
      const int skipped = IsPadded(a.first) ? 1 : 0;
      return a.first == b.first && a.second.dtype() == b.second.dtype() &&
             std::ranges::equal(std::span(a.second.shape()).subspan(skipped),
                                std::span(b.second.shape()).subspan(skipped));
    };
    Require(std::ranges::equal(example, examples_[0], alike),
            "its arrays differ from the first example's in more than their length");
  }

  std::vector<NamedTensors> examples_;
  PaddedDatasetOptions options_;
  NamedTensors fills_;  // Scalars.
};

}  // namespace
}  // namespace internal

using internal::CatchErrors;

Dataset Dataset::Part(int64_t first, int64_t end) const {
  first = std::clamp<int64_t>(first, 0, size);
  Dataset part = {std::clamp(end, first, size) - first, [whole = read, first](Minibatch examples) {
                    for (int64_t& example : examples) example += first;
                    return whole(examples);
                  }};
  if (bucket) {
    part.bucket = [whole = bucket, first](int64_t example) { return whole(example + first); };
  }
  return part;
}

absl::StatusOr<Dataset> TensorDataset(NamedTensors arrays) {
  const auto owned = std::make_shared<const NamedTensors>(std::move(arrays));
  const auto read = [owned](const Minibatch& examples) {
    return CatchErrors([&] {
      NamedTensors batch;
      for (const auto& [name, array] : *owned) {
        batch.emplace(name, internal::PickRows(array, examples));
      }
      return batch;
    });
  };
  return CatchErrors(
      [&] { return Dataset{internal::CountExamples({owned->begin(), owned->end()}), read}; });
}

absl::StatusOr<Dataset> MappedDataset(const std::map<std::string, std::filesystem::path>& files) {
  return CatchErrors([&] {
    std::map<std::string, internal::MappedNpy> mapped;
    internal::Arrays arrays;
    for (const auto& file : files) {
      internal::Within(
          [&] { return file.second.string(); },
          [&] { arrays.emplace(file.first, mapped.emplace(file).first->second.View()); });
    }
    return Dataset{internal::CountExamples(arrays), [mapped](const Minibatch& examples) {
                     return CatchErrors([&] {
                       NamedTensors batch;
                       for (const auto& [name, file] : mapped) {
                         MakeNative(file.layout,
                                    batch[name] = internal::PickRows(file.View(), examples));
                       }
                       return batch;
                     });
                   }};
  });
}

absl::StatusOr<Dataset> PaddedDataset(std::vector<NamedTensors> examples,
                                      const PaddedDatasetOptions& options) {
  return CatchErrors([&] {
    const auto all = std::make_shared<const internal::PaddedExamples>(std::move(examples), options);
    return Dataset{
        all->size(),
        [all](const Minibatch& chosen) { return CatchErrors([&] { return all->Read(chosen); }); },
        [all](int64_t example) { return all->PaddedLength(example); }};
  });
}

}  // namespace pullback
