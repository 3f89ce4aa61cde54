#include "ops/array/windows.h"

#include "base/limits.h"
#include "ops/families.h"
#include "ops/rules.h"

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

WindowOptions Checked(const WindowOptions& options) {
  for (const int64_t value : {options.step, options.dilation}) {
    Require(value >= 1 && value <= kMaxElements, "a step or dilation cannot be ", value);
  }
  return options;
}

WindowOptions WindowOptionsOf(const Call& call) {
  return Checked({call.attributes.Int("step"), call.attributes.Int("dilation")});
}

Dim CountWindows(const Dim& length, const Dim& size, const WindowOptions& options) {
  const Dim span = (size - 1) * options.dilation + 1;
  Require(!IsNegative(size - 1), "a window cannot have size ", size);
  Require(!IsNegative(length - span), "a window that spans ", span, " does not fit in ", length);
  return (length - span) / options.step + 1;
}

Type PatchesType(const Call& call) {
  const Patching p = Patching::Of(call.attributes, call[0].shape());
  Shape shape = call[0].shape();
  for (int64_t i = 0; i < p.count(); ++i) {
    shape[p.axis + i] = CountWindows(shape[p.axis + i], p.sizes[i], p.options[i]);
  }
  shape.insert(shape.begin() + p.axis + p.count(), p.sizes.begin(), p.sizes.end());
  return {call[0].dtype(), shape};
}

Value AddUpPatches(const Call& call, Value patches, int /*operand*/) {
  const Patching p = Patching::Of(call.attributes, call[0].shape());
  for (int64_t i = p.count(); i-- > 0;) {
    const int64_t axis = p.axis + i;
    if (p.count() > 1) patches = MoveAxis(patches, axis + p.count(), axis + 1);
    patches = OverlapAdd(patches, axis, call[0].dim(axis), p.options[i]);
  }
  return patches;
}

Value ExpandWindows(const Call& call) {
  return Patches(
      call[0],
      {call.attributes.Int("axis"), {call.attributes.Get<Dim>("size")}, {WindowOptionsOf(call)}});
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

Patching Patching::Of(const Attributes& attributes, const Shape& operand) {
  Patching p = {NormalizeAxis(attributes.Int("axis"), operand), attributes.Get<Shape>("sizes")};
  const auto& steps = attributes.Get<Ints>("steps");
  const auto& dilations = attributes.Get<Ints>("dilations");
  Require(steps.size() == p.sizes.size() && dilations.size() == p.sizes.size(),
          "each of the sizes ", p.sizes, " needs one step and one dilation");
  Require(p.axis + p.count() <= std::ssize(operand), "a window of ", p.sizes,
          " does not fit the axes of ", operand, " from ", p.axis, " on");
  for (size_t i = 0; i < steps.size(); ++i) p.options.push_back(Checked({steps[i], dilations[i]}));
  return p;
}

Value Patches(Value x, const Patching& patching) {
  Ints steps;
  Ints dilations;
  for (const auto& [step, dilation] : patching.options) {
    steps.push_back(step);
    dilations.push_back(dilation);
  }
  return Apply("Patches", {x},
               {{"axis", patching.axis},
                {"sizes", patching.sizes},
                {"steps", steps},
                {"dilations", dilations}});
}

void RegisterWindows(OpRegistry& ops) {
  using enum AttributeKind;
  ops.Add({.name = "Windows",
           .summary = "Replaces an axis by its sliding windows and their elements.",
           .attributes = {{"axis", 0}, {"size", kDim}, {"step", 1}, {"dilation", 1}},
           .expand = ExpandWindows});
  ops.Add(
      {.name = "Patches",
       .summary = "Windows along neighbouring axes: all their positions, and then their elements.",
       .attributes = {{"axis", 0}, {"sizes", kShape}, {"steps", kInts}, {"dilations", kInts}},
       .primitive = Primitive::kWindows,
       .infer = PatchesType,
       .jvp = LinearJvp,
       .transpose = AddUpPatches,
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
