// A convolution is a product with a view of the input's windows. The compiler gathers those windows
// a tile at a time, so they never exist whole.
#include "ops/families.h"
#include "ops/sliding.h"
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
Value Patches(Value x, const Filter& filter) {
  x = PadSpatial(x, filter.slides, 0);
  for (int64_t axis = 1; const Slide& slide : filter.slides) {
    x = MoveAxis(Windows(x, axis, slide.window, slide.options), axis + 1, -2);
    ++axis;
  }
  return x;
}

Value ExpandConv(const Call& call) {
  const Filter f(call, false);
  const Value patches = Patches(call[0], f);
  const Shape positions(patches.shape().begin(), patches.shape().begin() + 1 + f.spatial);
  const Dim rows = ElementCount(positions);
  Value result;
  if (f.groups == 1) {
    result = MatMul(Reshape(patches, {rows, f.taps * f.inputs}),
                    Reshape(call[1], {f.taps * f.inputs, f.outputs}));
  } else if (f.inputs == 1) {  // Depthwise: products of one row and column would waste the vectors.
    const Value weights = Reshape(
        call[1], Joined(Joined(Shape(positions.size(), 1), f.window), {f.groups, f.outputs}));
    result = Sum(Reshape(Unsqueeze(patches, -1) * weights, {rows, f.taps, f.groups * f.outputs}),
                 {.axes = {1}});
  } else {
    const Value left =
        Flatten(MoveAxis(Reshape(patches, {rows, f.taps, f.groups, f.inputs}), 2, 0), 2);
    const Value right = MoveAxis(Reshape(call[1], {f.taps * f.inputs, f.groups, f.outputs}), 1, 0);
    result = MoveAxis(MatMul(left, right), 0, 1);
  }
  return Reshape(result, Joined(positions, {f.groups * f.outputs}));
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
           .expand = ExpandConv});
  ops.Add({.name = "ConvTranspose",
           .summary = "The transpose of Conv, with weights [window..., inputs, outputs / groups].",
           .arity = 2,
           .attributes = SlidingSpecs({{"groups", 1}, {"output_padding", Ints()}}),
           .expand = ExpandConvTranspose});
}

}  // namespace internal
}  // namespace pullback
