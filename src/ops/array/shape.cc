#include <algorithm>
#include <numeric>

#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/index.h"

namespace pullback {
namespace internal {
namespace {

Shape ResolveWildcard(Shape shape, const Shape& from) {
  Require(std::ranges::count(shape, Dim(-1)) <= 1, "only one dimension of ", shape, " can be -1");
  const auto wildcard = std::ranges::find(shape, Dim(-1));
  if (wildcard == shape.end()) return shape;
  const Dim rest = 0 - ElementCount(shape);
  const Dim count = ElementCount(from);
  Require(rest != 0, "-1 is ambiguous beside a size of 0 in ", shape);
  Require(!rest.is_known() || !count.is_known() || count.size() % rest.size() == 0,
          "cannot reshape ", from, " to ", shape);
  *wildcard = count / rest;
  return shape;
}

}  // namespace
}  // namespace internal

using internal::Apply;

Value Reshape(Operand x, const Shape& shape) {
  // The wildcard is resolved while the names are unbound: a batch of 0 would make it ambiguous.
  return internal::Build("Reshape", {x}, [&](internal::Builder&) {
    return Apply("Reshape", {x}, {{"shape", internal::ResolveWildcard(shape, x.value().shape())}});
  });
}
Value Flatten(Operand x, int64_t first_axis) {
  return Apply("Flatten", {x}, {{"axis", first_axis}});
}
Value Squeeze(Operand x, int64_t axis) { return Apply("Squeeze", {x}, {{"axis", axis}}); }
Value Unsqueeze(Operand x, int64_t axis) { return Apply("Unsqueeze", {x}, {{"axis", axis}}); }
Value Transpose(Operand x, const std::vector<int64_t>& permutation) {
  return Apply("Transpose", {x}, {{"permutation", permutation}});
}
Value MoveAxis(Operand x, int64_t from, int64_t to) {
  return Apply("MoveAxis", {x}, {{"from", from}, {"to", to}});
}
Value Broadcast(Operand x, const Shape& shape) {
  return Apply("Broadcast", {x}, {{"shape", shape}});
}

namespace internal {

namespace {

Type ReshapedType(const Call& call) {
  const Shape& from = call[0].shape();
  const Shape to = ResolveWildcard(call.attributes.Get<Shape>("shape"), from);
  Require(call.Equal(ElementCount(from), ElementCount(to)), "cannot reshape ", from, " to ", to);
  return {call[0].dtype(), to};
}

Type TransposedType(const Call& call) {
  Shape shape;
  for (const int64_t axis : PermutationOf(call.attributes, call[0].shape())) {
    shape.push_back(call[0].shape()[axis]);
  }
  return {call[0].dtype(), shape};
}

Value UndoTranspose(const Call& call, Value cotangent, int /*operand*/) {
  Ints inverse(call[0].rank());
  for (int64_t i = 0; const int64_t axis : PermutationOf(call.attributes, call[0].shape())) {
    inverse[axis] = i++;
  }
  return Transpose(cotangent, inverse);
}

Type BroadcastType(const Call& call) {
  const auto& shape = call.attributes.Get<Shape>("shape");
  Require(BroadcastsTo(call, call[0].shape(), shape), "cannot broadcast ", call[0].shape(), " to ",
          shape);
  return {call[0].dtype(), shape};
}

Value BatchReshape(const Call& call, const Batch& batch) {
  const Shape shape =
      ResolveWildcard(call.attributes.Get<Shape>("shape"), ExampleTypes(call, batch)[0].shape);
  return Reshape(call[0], Joined({batch.size}, shape));
}

Value BatchTranspose(const Call& call, const Batch& batch) {
  Ints permutation = {0};
  for (const int64_t axis : PermutationOf(call.attributes, ExampleTypes(call, batch)[0].shape)) {
    permutation.push_back(axis + 1);
  }
  return Transpose(call[0], permutation);
}

Value BatchBroadcast(const Call& call, const Batch& batch) {
  const Shape shape = Joined({batch.size}, call.attributes.Get<Shape>("shape"));
  const Shape leading = Joined({batch.size}, Shape(shape.size() - call[0].rank(), 1));
  return Broadcast(Reshape(call[0], Replaced(call[0].shape(), 0, leading)), shape);
}

// An axis that may also be the one just past the end.
int64_t GapOf(const Call& call, int64_t negative_base) {
  const int64_t axis = call.attributes.Int("axis");
  const int64_t gap = axis < 0 ? axis + negative_base : axis;
  Require(gap >= 0 && gap <= call[0].rank(), "axis ", axis, " is out of range for ",
          call[0].shape());
  return gap;
}

Value ExpandFlatten(const Call& call) {
  const Shape& from = call[0].shape();
  const int64_t first = GapOf(call, call[0].rank());
  Shape shape(from.begin(), from.begin() + first);
  shape.push_back(SizeOfAxes(from, first, call[0].rank()));
  return Reshape(call[0], shape);
}

Value ExpandSqueeze(const Call& call) {
  const int64_t axis = AxisOf(call, call[0]);
  Require(call.Equal(call[0].dim(axis), 1), "axis ", axis, " of ", call[0].shape(), " is not 1");
  return Reshape(call[0], Replaced(call[0].shape(), axis, {}));
}

Value ExpandUnsqueeze(const Call& call) {
  Shape shape = call[0].shape();
  shape.insert(shape.begin() + GapOf(call, call[0].rank() + 1), Dim(1));
  return Reshape(call[0], shape);
}

Value ExpandMoveAxis(const Call& call) {
  const int64_t from = NormalizeAxis(call.attributes.Int("from"), call[0].shape());
  const int64_t to = NormalizeAxis(call.attributes.Int("to"), call[0].shape());
  if (from == to) return call[0];
  Ints permutation(call[0].rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return Transpose(call[0], permutation);
}

// Until the sizes are bound, only a gather can serve both a size of 1 and the full one.
Value ExpandStretch(const Call& call) {
  const int64_t axis = AxisOf(call, call[0]);
  const Dim from = call[0].dim(axis);
  const Dim& to = call.attributes.Get<Dim>("size");
  if (from == to || from == 1 || IsKnown({from, to})) {
    return BroadcastIfNeeded(call[0], Replaced(call[0].shape(), axis, {to}));
  }
  return Gather(call[0], Minimum(Iota(call.builder, to), DimValue(call.builder, from - 1, kInt64)),
                axis);
}

Value UndoStretch(const Call& call, Value cotangent, int /*operand*/) {
  const int64_t axis = AxisOf(call, call[0]);
  const Dim from = call[0].dim(axis);
  const Shape repeats = Replaced(cotangent.shape(), axis, {cotangent.dim(axis) / from, from});
  return Sum(Reshape(cotangent, repeats), {{axis}});
}

}  // namespace

void RegisterShape(OpRegistry& ops) {
  ops.Add({.name = "Reshape",
           .summary = "The same elements in another shape, of which one dimension may be -1.",
           .attributes = {{"shape", AttributeKind::kShape}},
           .primitive = Primitive::kReshape,
           .infer = ReshapedType,
           .jvp = LinearJvp,
           .transpose = [](const Call& c, Value g, int) { return Reshape(g, c[0].shape()); },
           .batch = BatchReshape});
  ops.Add({.name = "Transpose",
           .summary = "Permutes the axes, by default into reverse order.",
           .attributes = {{"permutation", Ints()}},
           .primitive = Primitive::kTranspose,
           .infer = TransposedType,
           .jvp = LinearJvp,
           .transpose = UndoTranspose,
           .batch = BatchTranspose});
  ops.Add({.name = "Broadcast",
           .summary = "Repeats x to fill a shape.",
           .attributes = {{"shape", AttributeKind::kShape}},
           .primitive = Primitive::kBroadcast,
           .infer = BroadcastType,
           .jvp = LinearJvp,
           .transpose = [](const Call&, Value g, int) { return g; },
           .batch = BatchBroadcast});
  ops.Add({.name = "Stretch",
           .summary = "Broadcasts one axis to a size, even if it is named and turns out to be 1.",
           .attributes = {{"axis", AttributeKind::kInt}, {"size", AttributeKind::kDim}},
           .expand = ExpandStretch,
           .jvp = LinearJvp,
           .transpose = UndoStretch,
           .batch = BatchAlongAxis});
  ops.Add({.name = "Flatten",
           .summary = "Joins the axes from one on.",
           .attributes = {{"axis", 1}},
           .traits = {Trait::kRearranges},
           .expand = ExpandFlatten});
  ops.Add({.name = "Squeeze",
           .summary = "Removes an axis of size 1.",
           .attributes = {{"axis", AttributeKind::kInt}},
           .traits = {Trait::kRearranges},
           .expand = ExpandSqueeze});
  ops.Add({.name = "Unsqueeze",
           .summary = "Inserts an axis of size 1.",
           .attributes = {{"axis", AttributeKind::kInt}},
           .traits = {Trait::kRearranges},
           .expand = ExpandUnsqueeze});
  ops.Add({.name = "MoveAxis",
           .summary = "Moves one axis to another place.",
           .attributes = {{"from", AttributeKind::kInt}, {"to", AttributeKind::kInt}},
           .traits = {Trait::kRearranges},
           .expand = ExpandMoveAxis});
}

}  // namespace internal
}  // namespace pullback
