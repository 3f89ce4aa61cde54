// Operators that rearrange, cut and join arrays.
#include <limits>
#include <ranges>

#include "base/limits.h"
#include "io/onnx/broadcasting.h"

namespace pullback::internal {
namespace {

Shape DimsOrAttribute(OnnxCall n, const char* name, size_t input) {
  const Ints listed = n.List(name);
  return n.Has(input) ? n.Dims(input) : Shape(listed.begin(), listed.end());
}

Value ImportReshape(OnnxCall n) {
  Shape shape = DimsOrAttribute(n, "shape", 1);
  const bool copies = !n.Flag("allowzero");
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (copies && shape[axis] == 0) shape[axis] = n[0].dim(axis);
  }
  return Reshape(n[0], shape);
}

Value ImportFlatten(OnnxCall n) {
  const int64_t axis = n.Int("axis", 1) == n[0].rank() ? n[0].rank() : n.Axis(1);
  return Reshape(n[0],
                 {SizeOfAxes(n[0].shape(), 0, axis), SizeOfAxes(n[0].shape(), axis, n[0].rank())});
}

Ints Ascending(Ints axes, size_t rank) {
  for (int64_t& axis : axes) axis = NormalizeAxis(axis, Shape(rank, 1));
  std::ranges::sort(axes);
  return axes;
}

bool IsOne(OnnxCall n, const Dim& size) {
  return n.context.Holds(AreEqual(size, 1), Text("without axes it would also remove the axis ",
                                                 size, ", which is 1 in this run"));
}

Value ImportSqueeze(OnnxCall n) {
  Value x = n[0];
  Ints axes = n.ListOrInput("axes", 1);
  if (axes.empty()) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (IsOne(n, x.dim(axis))) axes.push_back(axis);
    }
  }
  axes = Ascending(axes, x.rank());
  for (const int64_t axis : std::views::reverse(axes)) x = Squeeze(x, axis);
  return x;
}

Value ImportUnsqueeze(OnnxCall n) {
  Value x = n[0];
  const Ints axes = n.ListOrInput("axes", 1);
  for (const int64_t axis : Ascending(axes, x.rank() + axes.size())) x = Unsqueeze(x, axis);
  return x;
}

Value ImportExpand(OnnxCall n) {
  const Shape given = n.Dims(1);
  const Value x = InRank(n[0], std::ssize(given));
  Shape shape = Joined(Shape(x.rank() - given.size(), 1), given);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = BroadcastSize(n, shape[axis], x.dim(axis));
  }
  return Broadcast(Stretched(x, shape), shape);
}

// A negative position counts from the end.
Dim FromTheStart(const Dim& position, const Dim& length) {
  return position + length * MinDim(MaxDim(0 - position, 0), 1);
}
Dim SliceBound(const Dim& given, const Dim& length, const Dim& lowest, const Dim& highest) {
  if (given.is_known() && given.size() >= std::numeric_limits<int32_t>::max() &&
      !length.is_known()) {
    return highest;
  }
  if (given.is_known() && given.size() <= -kMaxElements) return lowest;
  return MinDim(MaxDim(FromTheStart(given, length), lowest), highest);
}

Value ImportSlice(OnnxCall n) {
  Value x = n[0];
  const Shape starts = DimsOrAttribute(n, "starts", 1);
  const Shape ends = DimsOrAttribute(n, "ends", 2);
  const Ints axes = n.ListOrInput("axes", 3, AxesFrom(0, std::ssize(starts)));
  const Ints steps = n.ListOrInput("steps", 4, Ints(starts.size(), 1));
  Require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps differ in length");
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim length = x.dim(axes[i]);
    const int64_t step = std::clamp(steps[i], -kMaxElements, kMaxElements);
    const Dim highest = step > 0 ? length : length - 1;
    const Dim start = SliceBound(starts[i], length, 0, highest);
    const Dim end = SliceBound(ends[i], length, step > 0 ? 0 : -1, highest);
    const Dim count =
        ((step > 0 ? end - start : start - end) + std::abs(step) - 1) / std::abs(step);
    // That one element is at most one must be evident, since it may then broadcast.
    const bool is_one = ends[i] - starts[i] == 1;
    x = Narrow(x, axes[i], start, is_one ? MinDim(MaxDim(count, 0), 1) : MaxDim(count, 0), step);
  }
  return x;
}

Values ImportSplit(OnnxCall n) {
  const int64_t axis = n.Axis(0);
  Shape sizes = DimsOrAttribute(n, "split", 1);
  n.Find("num_outputs");
  if (sizes.empty() && n.output_count > 0) {
    const Dim each = (n[0].dim(axis) + n.output_count - 1) / n.output_count;
    sizes = Joined(Shape(n.output_count - 1, each), {n[0].dim(axis) - each * (n.output_count - 1)});
  }
  return Split(n[0], axis, sizes);
}

// Any mode but constant reads the array at positions outside it, however far.
Value PadByPositions(Value x, int64_t axis, const Dim& before, const Dim& after,
                     const std::string& mode) {
  Builder& builder = *x.builder();
  const Value place =
      Iota(builder, before + x.dim(axis) + after) - DimValue(builder, before, kInt64);
  const Value last = DimValue(builder, x.dim(axis) - 1, kInt64);
  if (mode == "edge") return Gather(x, Clip(place, 0, last), axis);
  if (mode == "wrap") return Gather(x, Mod(place, last + 1), axis);
  Require(mode == "reflect", "the mode \"", mode, "\" is unknown");
  return Gather(x, last - Abs(Mod(place, Maximum(2 * last, 1)) - last), axis);
}

// A negative margin crops.
Value PadAxis(Value x, int64_t axis, const Dim& before, const Dim& after, const std::string& mode,
              const Operand& fill) {
  if (MinDim(before, 0) != 0 || MinDim(after, 0) != 0) {
    x = Narrow(x, axis, 0 - MinDim(before, 0), x.dim(axis) + MinDim(before, 0) + MinDim(after, 0));
  }
  if (MaxDim(before, 0) == 0 && MaxDim(after, 0) == 0) return x;
  if (mode != "constant") return PadByPositions(x, axis, MaxDim(before, 0), MaxDim(after, 0), mode);
  const Shape none(x.rank(), 0);
  return Pad(x, Replaced(none, axis, {MaxDim(before, 0)}), Replaced(none, axis, {MaxDim(after, 0)}),
             {.fill = fill});
}

Value ImportPad(OnnxCall n) {
  Value x = n[0];
  const Shape pads = DimsOrAttribute(n, n.opset < 2 ? "paddings" : "pads", 1);
  const Ints axes = n.ListOrInput("axes", 3, AxesFrom(0, x.rank()));
  Require(pads.size() == 2 * axes.size(), "the pads ", pads, " must be two for each axis");
  const Value fill = n.Has(2) ? Reshape(n[2], {}) : ScalarLike(x, n.Float("value", 0));
  const std::string mode = n.String("mode", "constant");
  for (size_t i = 0; i < axes.size(); ++i) {
    x = PadAxis(x, NormalizeAxis(axes[i], x.shape()), pads[i], pads[i + axes.size()], mode, fill);
  }
  return x;
}

Value ImportCenterCropPad(OnnxCall n) {
  Value x = n[0];
  const Shape sizes = n.Dims(1);
  const Ints axes = n.List("axes", AxesFrom(0, x.rank()));
  Require(sizes.size() == axes.size(), "the shape ", sizes, " must have a size for each axis");
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim change = sizes[i] - x.dim(axes[i]);
    const Dim before = MaxDim(change, 0) / 2 - MaxDim(0 - change, 0) / 2;
    x = PadAxis(x, NormalizeAxis(axes[i], x.shape()), before, change - before, "constant", 0);
  }
  return x;
}

Value ImportDepthToSpace(OnnxCall n) {
  const Value x = n[0];
  const Dim block = n.Attribute("blocksize").i();
  const Dim channels = x.dim(1) / (block * block);
  const Value moved =
      n.String("mode", "DCR") == "DCR"
          ? Transpose(Reshape(x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}),
                      {0, 3, 4, 1, 5, 2})
          : Transpose(Reshape(x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}),
                      {0, 1, 4, 2, 5, 3});
  return Reshape(moved, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

Value ImportSpaceToDepth(OnnxCall n) {
  const Value x = n[0];
  const Dim block = n.Attribute("blocksize").i();
  const Value blocks =
      Reshape(x, {x.dim(0), x.dim(1), x.dim(2) / block, block, x.dim(3) / block, block});
  return Reshape(Transpose(blocks, {0, 3, 5, 1, 2, 4}),
                 {x.dim(0), x.dim(1) * block * block, blocks.dim(2), blocks.dim(4)});
}

Value ImportTrilu(OnnxCall n) {
  const Value x = n[0];
  const Value diagonals = AlongAxis(Iota(n.builder, x.dim(-1)), -1, x.rank()) -
                          AlongAxis(Iota(n.builder, x.dim(-2)), -2, x.rank());
  const Value offset = n.Has(1) ? n[1] : ScalarLike(diagonals, 0);
  return Where(n.Flag("upper", true) ? diagonals >= offset : diagonals <= offset, x, false);
}

}  // namespace

OnnxOperators ShapeOperators() {
  return {{"Reshape", ImportReshape},
          {"Flatten", ImportFlatten},
          {"Squeeze", ImportSqueeze},
          {"Unsqueeze", ImportUnsqueeze},
          {"Expand", ImportExpand},
          {"Transpose", [](OnnxCall n) { return Transpose(n[0], n.List("perm")); }},
          {"Tile", [](OnnxCall n) { return Tile(n[0], n.Dims(1)); }},
          {"Concat", [](OnnxCall n) { return Concat(n.inputs, n.Axis(1)); }},
          {"Slice", ImportSlice},
          {"Split", ImportSplit},
          {"Pad", ImportPad},
          {"CenterCropPad", ImportCenterCropPad},
          {"DepthToSpace", ImportDepthToSpace},
          {"SpaceToDepth", ImportSpaceToDepth},
          {"Trilu", ImportTrilu}};
}

}  // namespace pullback::internal
