#include "base/limits.h"
#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/slice.h"

namespace pullback {
namespace {

internal::Attributes ToAttributes(int64_t axis, const WindowOptions& options) {
  return {{"axis", axis}, {"step", options.step}, {"dilation", options.dilation}};
}

}  // namespace

using internal::Apply;

Value Windows(Operand x, int64_t axis, const Dim& size, const WindowOptions& options) {
  return Apply("Windows", {x}, ToAttributes(axis, options).With("size", size));
}
Value OverlapAdd(Operand x, int64_t axis, const Dim& length, const WindowOptions& options) {
  return Apply("OverlapAdd", {x}, ToAttributes(axis, options).With("length", length));
}

namespace internal {
namespace {

bool IsNegative(const Dim& dim) { return dim.is_known() && dim.size() < 0; }

WindowOptions WindowOptionsOf(const Call& call) {
  const WindowOptions options = {call.attributes.Int("step"), call.attributes.Int("dilation")};
  for (const int64_t value : {options.step, options.dilation}) {
    Require(value >= 1 && value <= kMaxElements, "a step or dilation cannot be ", value);
  }
  return options;
}

Dim CountWindows(const Dim& length, const Dim& size, const WindowOptions& options) {
  const Dim span = (size - 1) * options.dilation + 1;
  Require(!IsNegative(size - 1), "a window cannot have size ", size);
  Require(!IsNegative(length - span), "a window that spans ", span, " does not fit in ", length);
  return (length - span) / options.step + 1;
}

Type WindowsType(const Call& call) {
  const int64_t axis = AxisOf(call, call[0]);
  const Dim& size = call.attributes.Get<Dim>("size");
  const Dim count = CountWindows(call[0].dim(axis), size, WindowOptionsOf(call));
  return {call[0].dtype(), Replaced(call[0].shape(), axis, {count, size})};
}

Type OverlapAddType(const Call& call) {
  const Value x = call[0];
  const int64_t axis = AxisOf(call, x);
  const Dim& length = call.attributes.Get<Dim>("length");
  Require(call.Equal(x.dim(axis), CountWindows(length, x.dim(axis + 1), WindowOptionsOf(call))),
          x.shape(), " does not hold the windows of an axis of ", length);
  return {SharedDType(call.operands, Domain::kArithmetic),
          Replaced(Replaced(x.shape(), axis, {}), axis, {length})};
}

}  // namespace

void RegisterWindows(OpRegistry& ops) {
  using enum AttributeKind;
  ops.Add({.name = "Windows",
           .summary = "Replaces an axis by its sliding windows and their elements.",
           .attributes = {{"axis", 0}, {"size", kDim}, {"step", 1}, {"dilation", 1}},
           .primitive = Primitive::kWindows,
           .infer = WindowsType,
           .jvp = LinearJvp,
           .transpose =
               [](const Call& c, Value g, int) {
                 const int64_t axis = AxisOf(c, c[0]);
                 return OverlapAdd(g, axis, c[0].dim(axis), WindowOptionsOf(c));
               },
           .batch = BatchAlongAxis});
  ops.Add({.name = "OverlapAdd",
           .summary = "The transpose of Windows: adds windows into one axis of a length.",
           .attributes = {{"axis", 0}, {"length", kDim}, {"step", 1}, {"dilation", 1}},
           .primitive = Primitive::kOverlapAdd,
           .infer = OverlapAddType,
           .jvp = LinearJvp,
           .transpose =
               [](const Call& c, Value g, int) {
                 const int64_t axis = AxisOf(c, c[0]);
                 return Windows(g, axis, c[0].dim(axis + 1), WindowOptionsOf(c));
               },
           .batch = BatchAlongAxis});
}

}  // namespace internal
}  // namespace pullback
