#include "io/safetensors.h"

#include <algorithm>

#include "base/round_up.h"
#include "base/type.h"
#include "io/json.h"
#include "pullback/io.h"

namespace pullback {
namespace internal {
namespace {

// In the order of DType.
constexpr std::array<std::string_view, 9> kTypeNames = {"F32", "F64",  "I32", "I64", "BOOL",
                                                        "F16", "BF16", "I8",  "U8"};
constexpr const char* kHeader = "the header";
constexpr const char* kMetadata = "__metadata__";
constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.

SafetensorsFile::Entry ReadEntry(const Json& json, DType dtype, uint64_t data_start,
                                 uint64_t data_size) {
  Extents shape;
  for (const Json& size : json.at("shape").get_ref<const Json::array_t&>()) {
    shape.push_back(IntegerOf(size));
  }
  const auto begin = IntegerOf<uint64_t>(json.at("data_offsets").at(0));
  const auto end = IntegerOf<uint64_t>(json.at("data_offsets").at(1));
  Require(begin <= end && end <= data_size, "the file is cut short");
  RequireBytesFor(dtype, shape, end - begin);
  return {dtype, shape, data_start + begin};
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : file_(path) {
  const auto length = static_cast<uint64_t>(file_.ReadTensor(0, kInt64, {}).values<int64_t>()[0]);
  Require(length <= kLongestHeader, "it is not a safetensors file");
  const uint64_t data_start = sizeof(length) + length;
  const Json header =
      OnJson(kHeader, [&] { return Json::parse(file_.Read(sizeof(length), length)); });
  Require(header.is_object(), "the header is not a JSON object");
  uint64_t claimed = data_start;
  for (const auto& item : header.items()) {
    Within(Text("tensor \"", item.key(), "\""), [&] {
      if (item.key() == kMetadata) {
        metadata = OnJson(kHeader, [&] {
          return item.value().is_null() ? Metadata() : item.value().get<Metadata>();
        });
        return;
      }
      const auto type_name =
          OnJson(kHeader, [&] { return item.value().at("dtype").get<std::string>(); });
      const auto* type = std::ranges::find(kTypeNames, type_name);
      if (type == kTypeNames.end()) {
        unreadable[item.key()] =
            absl::InvalidArgumentError(Text(path.string(), ": tensor \"", item.key(),
                                            "\": the dtype ", type_name, " is not supported"));
        return;
      }
      const auto dtype = static_cast<DType>(type - kTypeNames.begin());
      const Entry& entry = entries[item.key()] = OnJson(kHeader, [&] {
        return ReadEntry(item.value(), dtype, data_start, file_.size() - data_start);
      });
      Require((claimed += ElementCount(entry.shape) * SizeOf(entry.dtype)) <= file_.size(),
              "it shares its data with another");
    });
  }
}

ArchivedArrays ReadSafetensors(const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  ArchivedArrays arrays(file.unreadable.begin(), file.unreadable.end());
  for (const auto& [name, entry] : file.entries) arrays.emplace(name, file.Read(entry));
  return arrays;
}

void WriteSafetensors(const TensorPointers& tensors, const Metadata& metadata,
                      const std::filesystem::path& path) {
  // The widest elements go first, which keeps every tensor aligned.
  std::vector<std::pair<std::string, const Tensor*>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return SizeOf(entry.second->dtype()); });
  Require(!tensors.contains(kMetadata), "a tensor cannot be named ", kMetadata);
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadata] = metadata;
  for (int64_t offset = 0; const auto& [name, tensor] : ordered) {
    header[name] = {{"dtype", kTypeNames[static_cast<size_t>(tensor->dtype())]},
                    {"shape", std::vector(tensor->shape().begin(), tensor->shape().end())},
                    {"data_offsets", {offset, offset + tensor->byte_size()}}};
    offset += tensor->byte_size();
  }
  std::string text = OnJson(kHeader, [&] { return header.dump(); });
  text.resize(RoundUp(std::ssize(text), 8), ' ');
  AtomicFile file(path);
  file.Write(BytesOf(Tensor::Scalar<int64_t>(std::ssize(text))));
  file.Write(text);
  for (const auto& [name, tensor] : ordered) file.Write(BytesOf(*tensor));
  file.Commit();
}

}  // namespace internal

absl::StatusOr<NamedTensors> LoadSafetensors(const std::filesystem::path& path) {
  return internal::AllOrFirstError(
      internal::AboutFile(path, [&] { return internal::ReadSafetensors(path); }));
}

absl::Status SaveSafetensors(const NamedTensors& tensors, const std::filesystem::path& path) {
  return internal::AboutFile(
      path, [&] { internal::WriteSafetensors(internal::PointersTo(tensors), {}, path); });
}

}  // namespace pullback
