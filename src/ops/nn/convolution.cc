// A convolution is a product with a view of the input's windows, which the kernel reads in place.
#include <algorithm>

#include "base/strided.h"
#include "ops/array/windows.h"
#include "ops/families.h"
#include "ops/hiding.h"
#include "ops/nn/sliding.h"
#include "pullback/ops/matrix.h"

namespace pullback {
namespace {

internal::Attributes ToAttributes(const ConvOptions& options) {
  return internal::SlidingAttributes(options.stride, options.padding, options.dilation)
      .With("groups", options.groups);
}

}  // namespace

Value Conv(Operand x, Operand weights, const ConvOptions& options) {
  return internal::Apply("Conv", {x, weights}, ToAttributes(options));
}

Value ConvTranspose(Operand x, Operand weights, const ConvOptions& options,
                    const std::vector<int64_t>& output_padding) {
  return internal::Apply("ConvTranspose", {x, weights},
                         ToAttributes(options).With("output_padding", output_padding));
}

namespace internal {
namespace {

constexpr int64_t kMostTapsUnrolled = 64;

// The sizes in a convolution. The inputs and outputs are those of one group.
struct Filter {
  Filter(const Call& call, bool transposed)
      : spatial(SpatialRank(call[0])), groups(call.attributes.Int("groups")) {
    const Value weights = call[1];
    Require(weights.rank() == call[0].rank(), "the weights ", weights.shape(),
            " must be [window..., inputs, outputs], with the rank of ", call[0].shape());
    Require(groups >= 1, "there cannot be ", groups, " groups");
    window = BatchOf(weights);
    taps = ElementCount(window);
    const Dim whole = weights.dim(transposed ? -2 : -1);
    inputs = transposed ? whole / groups : weights.dim(-2);
    outputs = transposed ? weights.dim(-1) : whole / groups;
    Require(call.Equal(whole / groups * groups, whole), whole, " channels do not make ", groups,
            " equal groups");
    Require(call.Equal(call[0].dim(-1), inputs * groups), "the weights ", weights.shape(), " take ",
            inputs * groups, " channels, but the last axis of ", call[0].shape(), " has ",
            call[0].dim(-1));
    slides = SlidesOf(call, window, {1}, transposed);
  }

  int64_t spatial;
  int64_t groups;
  Shape window;
  Dim taps;
  Dim inputs;
  Dim outputs;
  std::vector<Slide> slides;
};

// [batch, positions..., window..., channels].
Value PaddedPatches(Value x, const Filter& filter) {
  Patching patching = {.axis = 1, .sizes = filter.window};
  for (const Slide& slide : filter.slides) patching.options.push_back(slide.options);
  return Patches(PadSpatial(x, filter.slides, 0), patching);
}

// With one input to each group, products of a row and a column would waste the vectors. This is a
// sum over the taps instead, each on whole lines of the last spatial axis and its channels.
Value Depthwise(Value patches, Value weights, const Filter& f, const Shape& positions) {
  const Dim& width = positions.back();
  const Shape lines = Replaced(positions, f.spatial, {width * f.groups * f.outputs});
  const Value each_tap = Reshape(weights, {f.taps, 1, f.groups * f.outputs});
  Value sum;
  for (int64_t tap = 0; tap < f.taps.size(); ++tap) {
    Value x = patches;
    for (const int64_t index : IndexAt(tap, ToExtents(f.window))) {
      x = Select(x, 1 + f.spatial, index);
    }
    x = Reshape(Broadcast(Unsqueeze(x, -1), Joined(positions, {f.groups, f.outputs})), lines);
    const Value along_the_line = Broadcast(Select(each_tap, 0, tap), {width, f.groups * f.outputs});
    sum = AddTerms(sum, x * Reshape(along_the_line, Joined(Shape(f.spatial, 1), {lines.back()})));
  }
  return sum;
}

Value ExpandConv(const Call& call) {
  const Filter f(call, false);
  const Value patches = PaddedPatches(call[0], f);
  const Shape positions(patches.shape().begin(), patches.shape().begin() + 1 + f.spatial);
  const Dim rows = ElementCount(positions);
  Value result;
  if (f.groups == 1) {
    result = MatMul(Reshape(patches, {rows, f.taps * f.inputs}),
                    Reshape(call[1], {f.taps * f.inputs, f.outputs}));
  } else if (f.inputs == 1 && f.taps.is_known() && f.taps.size() <= kMostTapsUnrolled) {
    result = Depthwise(patches, call[1], f, positions);
  } else {
    const Value left =
        Flatten(MoveAxis(Reshape(patches, {rows, f.taps, f.groups, f.inputs}), 2, 0), 2);
    const Value right = MoveAxis(Reshape(call[1], {f.taps * f.inputs, f.groups, f.outputs}), 1, 0);
    result = MoveAxis(MatMul(left, right), 0, 1);
  }
  return Reshape(result, Joined(positions, {f.groups * f.outputs}));
}

// With unit strides the input's gradient is itself a convolution, by the mirrored weights with
// their inputs and outputs swapped. That spares adding up overlapping windows. Empty if it does not
// apply.
Value InputGradientAsConv(const Call& call, Value upstream) {
  const Filter f(call, false);
  ConvOptions options = {.groups = f.groups};
  Value mirrored = call[1];
  for (int64_t axis = 0; const Slide& slide : f.slides) {
    const Dim before = slide.span() - 1 - slide.before;
    const Dim after = slide.span() - 1 - slide.after;
    if (slide.options.step != 1 || !before.is_known() || !after.is_known() ||
        std::min(before.size(), after.size()) < 0) {
      return {};
    }
    options.padding.before.push_back(before.size());
    options.padding.after.push_back(after.size());
    options.dilation.push_back(slide.options.dilation);
    mirrored = Reverse(mirrored, axis++);
  }
  const Value swapped =
      Transpose(Reshape(mirrored, {f.taps, f.inputs, f.groups, f.outputs}), {0, 3, 2, 1});
  return Conv(upstream, Reshape(swapped, Joined(f.window, {f.outputs, f.groups * f.inputs})),
              options);
}

// The cotangent of one operand by way of the expansion, which is linear in it.
Value PullBackTo(const Call& call, Values operands, size_t operand, Value cotangent) {
  operands[operand] = Copy(operands[operand]);
  const Value expansion = ExpandConv({call.builder, call.op, operands, call.attributes});
  return call.differentiator->transpose({expansion}, {operands[operand]}, {cotangent})[0];
}

// Pixels that nothing selected reads are hidden in the image, which spares a copy of its windows.
Values ConvVjp(const Call& call, const Values& cotangents, const std::vector<bool>& wanted) {
  Value for_x = InputGradientAsConv(call, cotangents[0]);
  if (!for_x.ok()) for_x = PullBackTo(call, {call[0], call[1]}, 0, cotangents[0]);
  if (!wanted[1]) return {for_x, Value()};
  return {for_x, PullBackTo(call, {Unread(call[0], for_x), call[1]}, 1, Accounted(cotangents[0]))};
}

Value ExpandConvTranspose(const Call& call) {
  const Filter f(call, true);
  const Shape positions = Replaced(call[0].shape(), call[0].rank() - 1, {});
  const Dim rows = ElementCount(positions);
  const Value left = MoveAxis(Reshape(call[0], {rows, f.groups, f.inputs}), 1, 0);
  const Value right =
      Flatten(MoveAxis(Reshape(call[1], {f.taps, f.groups, f.inputs, f.outputs}), 0, 2), 2);
  const Value products =
      MoveAxis(Reshape(MatMul(left, right), {f.groups, rows, f.taps, f.outputs}), 0, 2);
  Value x = Reshape(products, Joined(Joined(positions, f.window), {f.groups * f.outputs}));

  const Ints extra = PerAxis(call, "output_padding", {0}, 0);
  for (int64_t axis = 1; const Slide& slide : f.slides) {
    const Dim length = (x.dim(axis) - 1) * slide.options.step + slide.span();
    x = OverlapAdd(MoveAxis(x, 1 + f.spatial, axis + 1), axis, length, slide.options);
    const Dim kept = length - slide.before - slide.after + extra[axis - 1];
    const Shape none(x.rank(), 0);
    x = Narrow(Pad(x, none, Replaced(none, axis, {MaxDim(slide.before + kept - length, 0)})), axis,
               slide.before, kept);
    ++axis;
  }
  return x;
}

}  // namespace

void RegisterConvolution(OpRegistry& ops) {
  ops.Add({.name = "Conv",
           .summary = "Cross-correlates [batch, spatial..., channels] with weights [window..., "
                      "inputs / groups, outputs].",
           .arity = 2,
           .attributes = SlidingSpecs({{"groups", 1}}),
           .traits = {Trait::kConvolves},
           .expand = ExpandConv,
           .jvp = MultilinearJvp,
           .vjp = ConvVjp,
           .batch = BatchExpansion});
  ops.Add({.name = "ConvTranspose",
           .summary = "The transpose of Conv, with weights [window..., inputs, outputs / groups].",
           .arity = 2,
           .attributes = SlidingSpecs({{"groups", 1}, {"output_padding", Ints()}}),
           .expand = ExpandConvTranspose});
}

}  // namespace internal
}  // namespace pullback
