#include "io/onnx/quantization.h"

namespace pullback::internal {
namespace {

constexpr auto kCarriers = std::to_array<std::string_view>(
    {"Clip",  "Concat",       "DepthToSpace", "Expand",  "Flatten", "Gather",    "Identity",
     "Max",   "MaxPool",      "Min",          "Pad",     "Relu",    "Reshape",   "Resize",
     "Slice", "SpaceToDepth", "Split",        "Squeeze", "Tile",    "Transpose", "Unsqueeze"});

// Sums of products of 8-bit numbers are exact in it, as they are in int32.
constexpr DType kSummed = kFloat64;

Value LevelsOf(OnnxCall n, size_t input, DType dtype) {
  return CastIfNeeded(n.Has(input) && n.levels[input].ok() ? n.levels[input] : n[input], dtype);
}

Value WithLevels(OnnxCall n, Value levels, DType dtype) {
  n.result_levels[0] = levels;
  return Cast(levels, dtype);
}

// A step of training could make a scale negative.
Value ScaleOf(OnnxCall n, size_t input) {
  n.context.AsStatistic(n[input]);
  return n[input];
}

// A scale or a zero point that is one for all of x, or one for each position or block of an axis.
Value Spread(Value amount, Value x, int64_t axis, int64_t block = 0) {
  if (ElementCount(amount.shape()) == 1) return Reshape(amount, {});
  if (block > 0) return Gather(amount, Iota(*x.builder(), x.dim(axis)) / block, axis);
  return amount.rank() == 1 ? AlongAxis(amount, axis, x.rank()) : amount;
}

// `steps` counts multiples of the scale.
Value Quantized(OnnxCall n, Value steps, Value zero_point, DType dtype) {
  Require(dtype == kInt8 || dtype == kUint8, "quantizing to ", dtype, " is not supported");
  const int lowest = dtype == kInt8 ? -128 : 0;
  const Value fixed = StopGradient(steps);
  const Value rounded = RoundEven(fixed) + zero_point;
  const Value saturated = Clip(rounded, lowest, lowest + 255);
  return WithLevels(n, saturated + Where(rounded == saturated, steps - fixed, 0), dtype);
}

// The scale and the zero point of QuantizeLinear or DequantizeLinear.
std::pair<Value, Value> LinearMap(OnnxCall n) {
  const int64_t axis = n.Int("axis", 1);
  const int64_t block = n.Int("block_size", 0);
  const Value scale = Spread(ScaleOf(n, 1), n[0], axis, block);
  return {scale,
          n.Has(2) ? Spread(Cast(n[2], scale.dtype()), n[0], axis, block) : ScalarLike(scale, 0)};
}

DType DTypeAttribute(OnnxCall n, const char* name, DType fallback) {
  return n.Int(name, 0) == 0 ? fallback : FromOnnx(n.Int(name, 0));
}

Value ImportQuantizeLinear(OnnxCall n) {
  const auto [scale, zero_point] = LinearMap(n);
  const DType precision =
      DTypeAttribute(n, "precision", IsFloat(n.declared[1]) ? n.declared[1] : kFloat32);
  const auto rounded = [&](Value x) {
    return CastIfNeeded(CastIfNeeded(x, precision), Computed(precision));
  };
  return Quantized(n, rounded(rounded(n[0]) / rounded(scale)), rounded(zero_point),
                   DTypeAttribute(n, "output_dtype", n.Has(2) ? n.declared[2] : kUint8));
}

Value ImportDequantizeLinear(OnnxCall n) {
  const auto [scale, zero_point] = LinearMap(n);
  return CastIfNeeded((LevelsOf(n, 0, scale.dtype()) - zero_point) * scale,
                      DTypeAttribute(n, "output_dtype", n.declared[1]));
}

Values ImportDynamicQuantizeLinear(OnnxCall n) {
  const Value x = StopGradient(n[0]);
  const Value low = Minimum(Min(x), 0);
  const Value range = Maximum(Max(x), 0) - low;
  const Value scale = Where(range == 0, 1, range / 255);
  const Value zero_point = RoundEven(Clip(-low / scale, 0, 255));
  return {Quantized(n, n[0] / scale, zero_point, kUint8), scale, Cast(zero_point, kUint8)};
}

// A product, and the axes of its operands and result along which scales and zero points may vary.
struct Product {
  OnnxOperator multiply;
  std::array<int64_t, 2> operand_axes;
  std::array<int64_t, 2> result_axes;
};

// The product of two inputs without their zero points.
Value Multiplied(OnnxCall n, const Product& product, std::array<size_t, 2> operands,
                 std::array<size_t, 2> zero_points) {
  OnnxNode on_floats = n;
  on_floats.inputs.clear();
  for (size_t i = 0; i < 2; ++i) {
    Value x = LevelsOf(n, operands[i], kSummed);
    if (n.Has(zero_points[i])) {
      x -= Spread(Cast(n[zero_points[i]], kSummed), x, product.operand_axes[i]);
    }
    on_floats.inputs.push_back(x);
  }
  const Value sums = product.multiply.import(on_floats)[0];
  n.asked = on_floats.asked;
  return sums;
}

OnnxOperator IntegerProduct(const Product& product) {
  return {[=](OnnxCall n) { return WithLevels(n, Multiplied(n, product, {0, 1}, {2, 3}), kInt32); },
          OnnxOperator::kOwnDType};
}

OnnxOperator QuantizedProduct(const Product& product) {
  return {[=](OnnxCall n) {
            Value sums = Multiplied(n, product, {0, 3}, {2, 5});
            if (n.Has(8)) sums += Spread(Cast(n[8], kSummed), sums, 1);
            const auto spread = [&](Value amount, size_t side) {
              return Spread(CastIfNeeded(amount, kFloat32), sums, product.result_axes[side]);
            };
            const Value scale =
                spread(ScaleOf(n, 1), 0) * spread(ScaleOf(n, 4), 1) / spread(ScaleOf(n, 6), 0);
            const Value zero_point = spread(n[7], 0);
            return Quantized(n, Cast(sums, kFloat32) * scale, zero_point, n.declared[7]);
          },
          OnnxOperator::kOwnDType};
}

}  // namespace

OnnxOperators QuantizationOperators() {
  constexpr int kOwnDType = OnnxOperator::kOwnDType;
  const Product matmul = {ElementwiseOperators().at("MatMul"), {-2, -1}, {-2, -1}};
  const Product conv = {SlidingOperators().at("Conv"), {1, 0}, {1, 1}};
  return {{"QuantizeLinear", {ImportQuantizeLinear, kOwnDType}},
          {"DequantizeLinear", {ImportDequantizeLinear, kOwnDType}},
          {"DynamicQuantizeLinear", {ImportDynamicQuantizeLinear, kOwnDType}},
          {"MatMulInteger", IntegerProduct(matmul)},
          {"ConvInteger", IntegerProduct(conv)},
          {"QLinearMatMul", QuantizedProduct(matmul)},
          {"QLinearConv", QuantizedProduct(conv)}};
}

void CarryLevels(std::string_view name, const OnnxOperator& op, OnnxCall n) {
  const auto with_levels = std::ranges::find_if(n.levels, &Value::ok);
  if (with_levels == n.levels.end() || std::ranges::count(kCarriers, name) == 0) return;
  // Indices and sizes are int32 or int64, and so are never taken for elements of 8 bits.
  const bool has_8_bits = n.declared[0] == kInt8 || n.declared[0] == kUint8;
  if (!has_8_bits) return;
  OnnxNode on_floats = n;
  for (size_t i = 0; i < n.inputs.size(); ++i) {
    if (n.Has(i) && n.declared[i] == n.declared[0]) on_floats.inputs[i] = LevelsOf(n, i, kFloat32);
  }
  for (size_t i = 0; const Value result : op.import(on_floats)) {
    if (IsFloat(result.dtype())) n.result_levels[i] = result;
    ++i;
  }
}

}  // namespace pullback::internal
