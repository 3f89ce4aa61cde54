// Fourier transforms. A last axis of 1 holds real numbers, and one of 2 complex ones.
#include "io/onnx/operator.h"

namespace pullback::internal {
namespace {

// The axis cut to a length, or filled up with zeros.
Value WithLength(Value x, int64_t axis, const Dim& length) {
  if (x.dim(axis) == length) return x;
  const Dim kept = MinDim(x.dim(axis), length);
  const Shape none(x.rank(), 0);
  return Pad(Narrow(x, axis, 0, kept), none, Replaced(none, axis, {length - kept}));
}

bool IsReal(OnnxCall n, Value x) {
  return n.context.Holds(AreEqual(x.dim(-1), 1), "the signal may be real or complex");
}

Value AsComplex(Value x, bool is_real) { return is_real ? WithLength(x, x.rank() - 1, 2) : x; }

Value Forward(Value x, int64_t axis, bool is_real, bool onesided) {
  if (is_real && onesided) return Rfft(Squeeze(x, -1), axis);
  const Value all = Fft(AsComplex(x, is_real), axis);
  return onesided ? Narrow(all, axis, 0, x.dim(axis) / 2 + 1) : all;
}

Value ImportDft(OnnxCall n) {
  const Value x = n[0];
  const bool is_real = IsReal(n, x);
  const int64_t axis =
      NormalizeAxis(n.Has(2) ? n.Integer(2) : n.Int("axis", n.opset < 20 ? 1 : -2), x.shape());
  Require(axis < x.rank() - 1, "the last axis holds real and imaginary parts");
  const bool inverse = n.Flag("inverse");
  const bool onesided = n.Flag("onesided");
  const Dim usual_length = inverse && onesided ? 2 * (x.dim(axis) - 1) : x.dim(axis);
  const Dim length = n.Has(1) ? n.Size(1) : usual_length;
  if (!inverse) return Forward(WithLength(x, axis, length), axis, is_real, onesided);
  const Value spectrum =
      AsComplex(WithLength(x, axis, onesided ? length / 2 + 1 : length), is_real);
  return onesided ? Unsqueeze(Irfft(spectrum, length, axis), -1) : Ifft(spectrum, axis);
}

// PyTorch's exporters leave the last axis out.
Value ImportStft(OnnxCall n) {
  const bool is_real = n[0].rank() == 2 || IsReal(n, n[0]);
  const Value x = n[0].rank() == 2 ? Unsqueeze(n[0], -1) : n[0];
  Require(x.rank() == 3, "needs a batch of signals, not ", x.shape());
  const Dim usual_length = n.Has(2) ? n[2].dim(0) : x.dim(1);
  Value frames = Windows(x, 1, n.Has(3) ? n.Size(3) : usual_length, {.step = n.Integer(1)});
  if (n.Has(2)) frames *= AlongAxis(n[2], 2, 4);
  return Forward(frames, 2, is_real, n.Flag("onesided", true));
}

// Triangles between frequency bins that are evenly spaced in mels, where equal steps are equal
// ratios of 700 Hz plus the frequency.
Value ImportMelWeightMatrix(OnnxCall n) {
  constexpr double kKnee = 700;
  const auto number = [&](size_t input) { return Cast(Reshape(n[input], {}), kFloat64); };
  const Dim bands = n.Size(0);
  const Dim length = n.Size(1);
  const Value low = StopGradient(number(3)) + kKnee;
  const Value high = StopGradient(number(4)) + kKnee;
  const Value steps = Iota(n.builder, bands + 2, kFloat64) / (number(0) + 2);
  const Value bins = Floor((number(1) + 1) * (low * Pow(high / low, steps) - kKnee) / number(2));
  const auto corner = [&](int64_t which) { return Unsqueeze(Narrow(bins, 0, which, bands), 0); };
  const Value bin = Unsqueeze(Iota(n.builder, length / 2 + 1, kFloat64), 1);
  const Value foot = Where(bin < corner(1), corner(0), corner(2));
  return Cast(Where(bin == corner(1), 1, Relu(1 - Abs(bin - corner(1)) / Abs(foot - corner(1)))),
              FromOnnx(n.Int("output_datatype", onnx::TensorProto::FLOAT)));
}

}  // namespace

OnnxOperators FourierOperators() {
  return {{"DFT", ImportDft},
          {"STFT", ImportStft},
          {"MelWeightMatrix", {ImportMelWeightMatrix, OnnxOperator::kOwnDType}}};
}

}  // namespace pullback::internal
