// Every transform is a reshaped FourierRows or RealFourierRows. Each of those is linear and is its
// own transpose in the other direction, so a derivative holds no tables.
#include "pullback/ops/fourier.h"

#include "ops/families.h"
#include "ops/rules.h"
#include "ops/signal/fourier_passes.h"
#include "pullback/ops/slice.h"

namespace pullback {

using internal::Apply;

Value Fft(Operand x, int64_t axis) { return Apply("Fft", {x}, {{"axis", axis}}); }
Value Ifft(Operand x, int64_t axis) { return Apply("Ifft", {x}, {{"axis", axis}}); }
Value Rfft(Operand x, int64_t axis) { return Apply("Rfft", {x}, {{"axis", axis}}); }
Value Irfft(Operand x, const Dim& length, int64_t axis) {
  return Apply("Irfft", {x}, {{"length", length}, {"axis", axis}});
}
Value ComplexProduct(Operand x, Operand y) { return Apply("ComplexProduct", {x, y}); }
Value Stft(Operand x, Operand window, int64_t hop, const StftOptions& options) {
  return Apply("Stft", {x, window}, {{"hop", hop}, {"center", options.center}});
}
Value Istft(Operand x, Operand window, int64_t hop, const Dim& length, const StftOptions& options) {
  return Apply("Istft", {x, window},
               {{"hop", hop}, {"length", length}, {"center", options.center}});
}

namespace internal {
namespace {

Value RequireComplex(const Call& call, Value x) {
  RequireDomain(x, Domain::kFloats);
  Require(x.rank() > 0 && call.Equal(x.dim(-1), 2),
          "needs real and imaginary parts along a last axis of 2, not ", x.shape());
  return x;
}

void RequireRows(const Call& call, const Dim& length, const Shape& row) {
  RequireDomain(call[0], Domain::kFloats);
  Require(!length.is_known() || length.size() > 0, "cannot transform ", length, " elements");
  // Its tables are made with the graph, before any limit on a run's memory applies.
  constexpr int64_t kLongest = 1 << 26;
  Require(!length.is_known() || length.size() <= kLongest, "a length of ", length,
          " is beyond the limit of ", kLongest);
  Require(call[0].rank() == 3 && call.Equal({call[0].dim(1), call[0].dim(2)}, row), "a length of ",
          length, " needs rows of ", row, ", not ", call[0].shape());
}

Type ComplexRowsType(const Call& call) {
  RequireRows(call, call[0].dim(1), {call[0].dim(1), 2});
  return TypeOf(call[0]);
}

Value ExpandComplexRows(const Call& call) {
  ComplexRowsType(call);
  return TransformRows(call[0], call.attributes.Bool("transposed") ? 1 : -1);
}

Type RealRowsType(const Call& call) {
  const Dim& n = call.attributes.Get<Dim>("length");
  Shape from = {n, 1};
  Shape to = {n / 2 + 1, 2};
  if (call.attributes.Bool("transposed")) std::swap(from, to);
  RequireRows(call, n, from);
  return {call[0].dtype(), Joined({call[0].dim(0)}, to)};
}

Value ExpandRealRows(const Call& call) {
  RealRowsType(call);
  const Dim& n = call.attributes.Get<Dim>("length");
  if (!call.attributes.Bool("transposed")) {
    return TransformRealRows(ReshapeIfNeeded(call[0], {call[0].dim(0), n, 1}));
  }
  return TransposedRealRows(ReshapeIfNeeded(call[0], {call[0].dim(0), n / 2 + 1, 2}), n);
}

OpDef OfRows(std::string name, std::string summary, std::vector<AttributeSpec> attributes,
             Type (*infer)(const Call&), Value (*expand)(const Call&)) {
  attributes.emplace_back("transposed", false);
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attributes = std::move(attributes),
          .traits = {Trait::kMixesMatrices},
          .infer = infer,
          .expand = expand,
          .jvp = LinearJvp,
          .transpose =
              [](const Call& c, Value g, int) {
                const bool transposed = c.attributes.Bool("transposed");
                return c.builder.Add(c.op, {&g, 1},
                                     c.attributes.With("transposed", !transposed))[0];
              },
          .batch = BatchRows};
}

// Applies a transform of [rows, n, parts] along the op's axis. The last axis of x has the parts.
Value AlongAxis(const Call& call, Value x, absl::FunctionRef<Value(Value rows)> transform) {
  const int64_t last = x.rank() - 1;
  const int64_t axis = NormalizeAxis(call.attributes.Int("axis"), Replaced(x.shape(), last, {}));
  x = MoveAxis(x, axis, -2);
  const Shape batch = BatchOf(x);
  const Value rows = transform(Reshape(x, {ElementCount(batch), x.dim(-2), x.dim(-1)}));
  return MoveAxis(Reshape(rows, Joined(batch, {rows.dim(1), rows.dim(2)})), -2, axis);
}

Value OverLength(Value x, const Dim& n) { return x * (1 / DimValue(*x.builder(), n, x.dtype())); }

Value ExpandFft(const Call& call) {
  return AlongAxis(call, RequireComplex(call, call[0]),
                   [](Value rows) { return Apply("FourierRows", {rows}); });
}

Value ExpandIfft(const Call& call) {
  return AlongAxis(call, RequireComplex(call, call[0]), [](Value rows) {
    return OverLength(Apply("FourierRows", {rows}, {{"transposed", true}}), rows.dim(1));
  });
}

Value ExpandRfft(const Call& call) {
  return AlongAxis(call, Unsqueeze(call[0], -1), [](Value rows) {
    return Apply("RealFourierRows", {rows}, {{"length", rows.dim(1)}});
  });
}

// A frequency counts twice, for its mirror image, unless it is its own. Then it is real.
Value ExpandIrfft(const Call& call) {
  const Dim& n = call.attributes.Get<Dim>("length");
  const auto invert = [&](Value rows) {
    Require(call.Equal(rows.dim(1), n / 2 + 1), "a length of ", n, " has ", n / 2 + 1,
            " frequencies, not ", rows.dim(1));
    const Value k = Reshape(Iota(call.builder, rows.dim(1)), {1, rows.dim(1), 1});
    const Value mirrored = (k > 0) & (2 * k < DimValue(call.builder, n, kInt64));
    const Value counted = mirrored | (Reshape(Iota(call.builder, 2), {1, 1, 2}) == 0);
    const Value weights = OverLength(Where(mirrored, ScalarLike(rows, 2), 1), n);
    return Apply("RealFourierRows", {Where(counted, rows * weights, 0)},
                 {{"length", n}, {"transposed", true}});
  };
  return Squeeze(AlongAxis(call, RequireComplex(call, call[0]), invert), -1);
}

Value ExpandComplexProduct(const Call& call) {
  return (Complex::Of(RequireComplex(call, call[0])) * Complex::Of(RequireComplex(call, call[1])))
      .Pairs();
}

// How a short-time transform cuts its signal.
struct Framing {
  explicit Framing(const Call& call) : window(call[1]), hops{.step = call.attributes.Int("hop")} {
    SharedDType(call.operands, Domain::kFloats);
    Require(window.rank() == 1, "the window must be a vector, not ", window.shape());
    Require(hops.step >= 1, "the hop must be positive, not ", hops.step);
    size = window.dim(0);
    margin = call.attributes.Bool("center") ? size / 2 : 0;
  }

  Value window;
  WindowOptions hops;
  Dim size;
  Dim margin;
};

Value ExpandStft(const Call& call) {
  const Framing framing(call);
  Value x = call[0];
  if (framing.margin != 0) {
    const Shape margins =
        Replaced(Shape(x.rank(), 0), NormalizeAxis(-1, x.shape()), {framing.margin});
    x = Pad(x, margins, margins, {.mode = PadMode::kReflect});
  }
  const Value frames = Windows(x, -1, framing.size, framing.hops);
  return Rfft(frames * InRank(framing.window, frames.rank()));
}

// Griffin and Lim's least-squares inverse.
Value ExpandIstft(const Call& call) {
  const Framing framing(call);
  const Dim& length = call.attributes.Get<Dim>("length");
  Require(call[0].rank() >= 3, "needs [..., frames, frequencies, 2], not ", call[0].shape());
  const auto add_up = [&](Value frames) {
    return Narrow(OverlapAdd(frames, -2, length + 2 * framing.margin, framing.hops), -1,
                  framing.margin, length);
  };
  const Value frames = Irfft(call[0], framing.size);
  const Value sum = add_up(frames * InRank(framing.window, frames.rank()));
  const Value weight = add_up(Broadcast(Square(framing.window), {frames.dim(-2), framing.size}));
  return sum /
         InRank(Check(weight, weight != 0, "no window covers some of the samples"), sum.rank());
}

}  // namespace

void RegisterFourier(OpRegistry& ops) {
  using enum AttributeKind;
  ops.Add(OfRows("FourierRows", "Fft of [rows, n, 2], or its transpose, which is n times Ifft.", {},
                 ComplexRowsType, ExpandComplexRows));
  ops.Add(OfRows("RealFourierRows", "Rfft of [rows, length, 1], or its transpose.",
                 {{"length", kDim}}, RealRowsType, ExpandRealRows));
  ops.Add({.name = "Fft",
           .summary = "The discrete Fourier transform of pairs of real and imaginary parts.",
           .attributes = {{"axis", -1}},
           .expand = ExpandFft});
  ops.Add({.name = "Ifft",
           .summary = "The inverse of Fft.",
           .attributes = {{"axis", -1}},
           .expand = ExpandIfft});
  ops.Add({.name = "Rfft",
           .summary = "The first n / 2 + 1 pairs of the transform of a real array.",
           .attributes = {{"axis", -1}},
           .expand = ExpandRfft});
  ops.Add({.name = "Irfft",
           .summary = "The inverse of Rfft.",
           .attributes = {{"length", kDim}, {"axis", -1}},
           .expand = ExpandIrfft});
  ops.Add({.name = "ComplexProduct",
           .summary = "The elementwise product of pairs of real and imaginary parts.",
           .arity = 2,
           .expand = ExpandComplexProduct});
  ops.Add({.name = "Stft",
           .summary = "For a signal and a window, the Rfft of each windowed frame.",
           .arity = 2,
           .attributes = {{"hop", kInt}, {"center", true}},
           .expand = ExpandStft});
  ops.Add({.name = "Istft",
           .summary = "The inverse of Stft, by least squares.",
           .arity = 2,
           .attributes = {{"hop", kInt}, {"length", kDim}, {"center", true}},
           .expand = ExpandIstft});
}

}  // namespace internal
}  // namespace pullback
