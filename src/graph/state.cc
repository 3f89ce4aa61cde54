#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>

#include "base/error.h"
#include "base/strided.h"
#include "graph/state_store.h"

namespace pullback {
namespace {

using internal::CatchErrors;
using internal::StateStore;
using internal::TypeOf;

// A narrow tensor stays so if that loses nothing.
void Assign(StateStore& store, std::string_view name, const TensorView& value) {
  Tensor& tensor = store.At(name);
  if (value.dtype() == tensor.dtype()) {
    store.NoteWrite(&tensor);
    return internal::CopyElements(value, tensor);
  }
  Tensor wide = Tensor(value).Cast(kFloat32);
  Tensor rounded = wide.Cast(tensor.dtype());
  const bool is_exact = wide.size() == 0 || std::memcmp(rounded.Cast(kFloat32).data(), wide.data(),
                                                        wide.byte_size()) == 0;
  store.Replace(name, std::move(is_exact ? rounded : wide));
}

int64_t CountInfinities(const Tensor& tensor) {
  const Tensor wide = tensor.Cast(kFloat32);
  return std::ranges::count_if(wide.values<float>(), [](float x) { return std::isinf(x); });
}

Tensor Blend(const Tensor& source, double weight, const Tensor& target) {
  Tensor blend = target.Cast(kFloat64);
  const std::vector<double> goals = source.ToDoubles();
  for (size_t i = 0; double& value : blend.values<double>()) {
    value = std::lerp(value, goals[i++], weight);
  }
  return blend;
}

}  // namespace

State::State(uint64_t seed) : store_(std::make_shared<internal::StateStore>()) { set_seed(seed); }

absl::StatusOr<State> State::Clone() const {
  return CatchErrors([&] {
    const auto lock = store_->LockToRead();
    State clone(seed());
    clone.set_step(step());
    clone.store_->tensors = store_->tensors;
    clone.store_->narrow = store_->narrow;
    clone.store_->storage_version = store_->storage_version.load();
    return clone;
  });
}

std::vector<std::string> State::Names() const {
  const std::shared_lock lock(store_->mutex);
  const auto names = std::views::keys(store_->tensors);
  return {names.begin(), names.end()};
}

absl::StatusOr<Tensor> State::Get(std::string_view name) const {
  const std::shared_lock lock(store_->mutex);
  return CatchErrors([&] {
    const Tensor& tensor = store_->At(name);
    store_->Fetch(&tensor);
    return store_->narrow.contains(name) ? tensor.Cast(kFloat32) : tensor;
  });
}

absl::Status State::Set(std::string_view name, const TensorView& value) {
  const std::unique_lock lock(store_->mutex);
  return CatchErrors([&] {
    internal::RequireOk(value.Validate());
    store_->RequireInGraphs(name, TypeOf(value));
    Assign(*store_, name, value);
  });
}

absl::Status State::BlendFrom(const State& source, double weight) {
  if (store_ == source.store_) return absl::OkStatus();
  // In the order of their addresses, so that two states can be blended into each other at once.
  const auto [lower, higher] = std::minmax(store_, source.store_);
  const internal::RunLock first(*lower, lower == store_);
  const internal::RunLock second(*higher, higher == store_);
  return CatchErrors([&] {
    internal::Require(weight >= 0 && weight <= 1, "the weight ", weight, " is outside [0, 1]");
    const auto names = std::views::keys(store_->tensors);
    for (const std::string& name : names) {
      source.store_->RequireInGraphs(name, store_->TypeInGraphs(name));
    }
    source.store_->Fetch();
    store_->Fetch();
    for (const std::string& name : names) {
      const Tensor& goal = source.store_->At(name);
      if (weight == 1 || !IsFloat(goal.dtype())) {
        Assign(*store_, name, goal);
      } else {
        const DType dtype = store_->TypeInGraphs(name).dtype;
        Assign(*store_, name, Blend(goal, weight, store_->At(name)).Cast(dtype));
      }
    }
  });
}

absl::StatusOr<DType> State::StorageOf(std::string_view name) const {
  const std::shared_lock lock(store_->mutex);
  return CatchErrors([&] { return store_->At(name).dtype(); });
}

absl::Status State::StoreAs(std::string_view name, DType dtype) {
  const std::unique_lock lock(store_->mutex);
  return CatchErrors([&] {
    const DType declared = store_->TypeInGraphs(name).dtype;
    internal::Require(declared == kFloat32 && (dtype == kFloat32 || internal::IsHalfWidth(dtype)),
                      "\"", name, "\" is ", declared, ", which cannot be stored as ", dtype);
    const Tensor& tensor = store_->At(name);
    store_->Fetch(&tensor);
    Tensor stored = tensor.Cast(dtype);
    internal::Require(CountInfinities(stored) == CountInfinities(tensor), "\"", name,
                      "\" has a value that is too large for ", dtype);
    store_->Replace(name, std::move(stored));
  });
}

uint64_t State::seed() const { return store_->seed; }
void State::set_seed(uint64_t seed) { store_->seed = seed; }
int64_t State::step() const { return store_->step; }
void State::set_step(int64_t step) { store_->step = step; }

}  // namespace pullback
