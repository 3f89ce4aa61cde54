#include <cmath>
#include <mutex>

#include "base/error.h"
#include "base/strided.h"
#include "graph/state_store.h"

namespace pullback {
namespace {

using internal::CatchErrors;
using internal::TypeOf;

void Blend(const Tensor& source, double weight, Tensor& target) {
  if (weight == 1 || !IsFloat(target.dtype())) {
    internal::CopyElements(source, target);
    return;
  }
  Tensor blend = target.Cast(kFloat64);
  const std::vector<double> goals = source.ToDoubles();
  for (size_t i = 0; double& value : blend.values<double>()) {
    value = std::lerp(value, goals[i++], weight);
  }
  internal::CopyElements(blend.Cast(target.dtype()), target);
}

}  // namespace

State::State(uint64_t seed) : store_(std::make_shared<internal::StateStore>()) { set_seed(seed); }

absl::StatusOr<State> State::Clone() const {
  return CatchErrors([&] {
    const auto lock = store_->LockToRead();
    State clone(seed());
    clone.set_step(step());
    clone.store_->tensors = store_->tensors;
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
    store_->Fetch(&store_->At(name));
    return store_->At(name);
  });
}

absl::Status State::Set(std::string_view name, const TensorView& value) {
  const std::unique_lock lock(store_->mutex);
  return CatchErrors([&] {
    internal::RequireOk(value.Validate());
    Tensor& tensor = store_->At(name, TypeOf(value));
    store_->NoteWrite(&tensor);
    internal::CopyElements(value, tensor);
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
    for (const auto& [name, tensor] : store_->tensors) source.store_->At(name, TypeOf(tensor));
    source.store_->Fetch();
    store_->Fetch();
    store_->NoteWrite();
    for (auto& [name, tensor] : store_->tensors) Blend(source.store_->At(name), weight, tensor);
  });
}

uint64_t State::seed() const { return store_->seed; }
void State::set_seed(uint64_t seed) { store_->seed = seed; }
int64_t State::step() const { return store_->step; }
void State::set_step(int64_t step) { store_->step = step; }

}  // namespace pullback
