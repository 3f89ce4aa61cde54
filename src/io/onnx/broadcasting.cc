#include "io/onnx/broadcasting.h"

namespace pullback::internal {

Dim BroadcastSize(OnnxCall n, const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_known() || b.is_known()) return a.is_known() ? a : b;
  const bool a_is_short = MinDim(a, 1) == a;
  const bool b_is_short = MinDim(b, 1) == b;
  if (a_is_short && b_is_short) return MinDim(a, b);
  if (a_is_short || b_is_short) return a_is_short ? b : a;
  // Two sizes of the same names are mostly one size, reached in two ways. A maximum of those would
  // double in length with each residual layer.
  const Dim larger = MaxDim(a, b);
  if (larger == a || larger == b) return larger;
  return a.Names() != b.Names() && n.context.TakesTheLarger() ? larger : a;
}

Value Stretched(Value x, const Shape& shape) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis).is_known() || x.dim(axis) == shape[axis]) continue;
    x = x.builder()->Add("Stretch", {x}, {{"axis", axis}, {"size", shape[axis]}});
  }
  return x;
}

Values Broadcastable(OnnxCall n, Values values, int own_axes) {
  const int rank = std::ranges::max(values, {}, &Value::rank).rank();
  // With one rank, broadcasting them is never taken for a slip.
  const auto is_named_and_lower = [&](Value x) { return x.rank() < rank && !IsKnown(x.shape()); };
  if (std::ranges::any_of(values, is_named_and_lower)) {
    for (Value& x : values) x = InRank(x, rank);
  }
  Shape common(std::max(rank - own_axes, 0), 1);
  for (const Value x : values) {
    for (int axis = rank - x.rank(); axis < std::ssize(common); ++axis) {
      common[axis] = BroadcastSize(n, common[axis], x.dim(axis - rank));
    }
  }
  for (Value& x : values) {
    if (IsKnown(x.shape())) continue;
    x = Stretched(x, Joined(common, {x.shape().begin() + std::ssize(common), x.shape().end()}));
  }
  return values;
}

}  // namespace pullback::internal
