#include <cstring>

#include "c_api/dlpack_view.h"
#include "c_api/handles.h"

namespace pullback::internal {
namespace {

// Copies dense elements to the part of `view` at `to`, from `axis` on, and advances `from`.
void Spread(const std::byte*& from, const TensorView& view, int axis, std::byte* to) {
  const int64_t width = SizeOf(view.dtype());
  if (axis == view.rank() || (axis + 1 == view.rank() && view.strides()[axis] == 1)) {
    const int64_t bytes = axis == view.rank() ? width : width * view.shape()[axis];
    std::memcpy(to, from, bytes);
    from += bytes;
    return;
  }
  for (int64_t i = 0; i < view.shape()[axis]; ++i) {
    Spread(from, view, axis + 1, to + i * view.strides()[axis] * width);
  }
}

void GetInto(const State& state, const char* name, const MutableTensorView& into) {
  RequireOk(into.Validate());
  const Tensor tensor = Unwrap(state.Get(name));
  Require(tensor.dtype() == into.dtype() && tensor.shape() == into.shape(), "\"", name, "\" is ",
          tensor.dtype(), tensor.shape(), ", not ", into.dtype(), into.shape());
  const auto* from = static_cast<const std::byte*>(tensor.data());
  if (tensor.size() > 0) Spread(from, into, 0, static_cast<std::byte*>(into.data()));
}

State StateOf(const PullbackGraph* graph) { return NotNull(graph, "graph")->graph.state(); }

}  // namespace
}  // namespace pullback::internal

using pullback::internal::Guarded;
using pullback::internal::NotNull;
using pullback::internal::StateOf;
using pullback::internal::ViewOf;

PullbackError* pullback_state_get(const PullbackGraph* graph, const char* name,
                                  const DLTensor* into) {
  return Guarded([&] {
    pullback::internal::GetInto(StateOf(graph), NotNull(name, "name"),
                                ViewOf(*NotNull(into, "into")));
  });
}

PullbackError* pullback_state_set(PullbackGraph* graph, const char* name, const DLTensor* value) {
  return Guarded([&] {
    pullback::internal::RequireOk(
        StateOf(graph).Set(NotNull(name, "name"), ViewOf(*NotNull(value, "value"))));
  });
}

PullbackError* pullback_state_get_random(const PullbackGraph* graph, uint64_t* seed,
                                         int64_t* step) {
  return Guarded([&] {
    *NotNull(seed, "seed") = StateOf(graph).seed();
    *NotNull(step, "step") = StateOf(graph).step();
  });
}

PullbackError* pullback_state_set_random(PullbackGraph* graph, uint64_t seed, int64_t step) {
  return Guarded([&] {
    StateOf(graph).set_seed(seed);
    StateOf(graph).set_step(step);
  });
}
