#include "io/onnx/classical.h"

#include <cmath>
#include <limits>

namespace pullback::internal {
namespace {

constexpr std::array<const char*, 2> kCoefficients = {"coefficients", "intercepts"};

Value Vector(OnnxCall n, const TensorView& numbers, DType dtype) {
  return n.builder.AddConstant(Tensor(numbers).Cast(dtype));
}

// These operators take any numbers, and give float32.
Value Features(OnnxCall n) { return CastIfNeeded(n[0], kFloat32); }

Value ImportScaler(OnnxCall n) {
  Value x = Features(n);
  if (n.Find("offset") != nullptr) x -= Vector(n, n.Floats("offset"), kFloat32);
  return n.Find("scale") == nullptr ? x : x * Vector(n, n.Floats("scale"), kFloat32);
}

Value ImportNormalizer(OnnxCall n) {
  const Value x = Features(n);
  const std::string norm = n.String("norm", "MAX");
  Require(norm == "MAX" || norm == "L1" || norm == "L2", "the norm \"", norm, "\" is unknown");
  const ReduceOptions rows = {{-1}, true};
  const Value divisor = norm == "MAX" ? Max(x, rows) : (norm == "L1" ? Norm1 : Norm2)(x, rows);
  return x / Where(divisor == 0, 1, divisor);
}

Value ImportImputer(OnnxCall n) {
  const Value x = n[0];
  const double real = n.Float("replaced_value_float", 0);
  const int64_t whole = n.Int("replaced_value_int64", 0);
  const std::vector<double> reals = n.Floats("imputed_value_floats");
  const Ints wholes = n.List("imputed_value_int64s");
  if (!IsFloat(x.dtype())) return Where(x == whole, Vector(n, wholes, x.dtype()), x);
  return Where(std::isnan(real) ? IsNan(x) : x == real, Vector(n, reals, x.dtype()), x);
}

Value ImportBinarizer(OnnxCall n) {
  const Value x = IsFloat(n[0].dtype()) ? n[0] : Cast(n[0], kFloat64);
  return Cast(x > n.Float("threshold", 0), n[0].dtype());
}

Value ImportArrayFeatureExtractor(OnnxCall n) {
  return Gather(InRank(n[0], 2), Flatten(n[1], 0), -1);
}

// One column for each row of the coefficients.
Value Scores(OnnxCall n) {
  const auto stored = [&](size_t i) {
    const std::vector<double> listed = n.Floats(kCoefficients[i]);
    return n.Has(i + 1) ? n[i + 1] : Vector(n, listed, kFloat32);
  };
  const Value x = InRank(Features(n), 2);
  const Value coefficients = stored(0);
  const Value intercepts = stored(1);
  const bool has_intercepts = intercepts.dim(0) != 0;
  const Dim rows = has_intercepts ? intercepts.dim(0) : Dim(n.Int("targets", 0));
  n.Find("targets");
  const Value weights = Reshape(coefficients, rows == 0 ? Shape{-1, x.dim(-1)} : Shape{rows, -1});
  const Value product = MatMul(x, weights, {.transpose_b = true});
  return has_intercepts ? product + intercepts : product;
}

Value Transformed(OnnxCall n, Value scores) {
  const std::string transform = n.String("post_transform", "NONE");
  if (transform == "NONE") return scores;
  if (transform == "LOGISTIC") return Sigmoid(scores);
  if (transform == "SOFTMAX") return Softmax(scores, -1);
  if (transform == "PROBIT") return NormalQuantile(scores);
  Require(transform == "SOFTMAX_ZERO", "the transform \"", transform, "\" is unknown");
  return Softmax(Where(Abs(scores) <= 1e-7, -std::numeric_limits<double>::infinity(), scores), -1);
}

Values ImportLinearClassifier(OnnxCall n) {
  Require(n.Find("classlabels_strings") == nullptr,
          "labels that are strings are not supported; number the classes");
  n.Find("multi_class");  // It tells how the model was fitted.
  const Ints labels = n.List("classlabels_ints");
  Value scores = Scores(n);
  if (scores.dim(-1) == 1) scores = Concat({-scores, scores}, -1);
  const Value best = ArgMax(scores, {{-1}});
  return {labels.empty() ? best : Gather(Vector(n, labels, kInt64), best), Transformed(n, scores)};
}

// A graph has no maps, so the scores stay a matrix, with a column for each label.
Value ImportZipMap(OnnxCall n) {
  n.Find("classlabels_int64s");
  n.Find("classlabels_strings");
  return n[0];
}

}  // namespace

OnnxOperators ClassicalOperators() {
  constexpr int kOwnDType = OnnxOperator::kOwnDType;
  return {{"Scaler", {ImportScaler, kOwnDType}},
          {"Normalizer", {ImportNormalizer, kOwnDType}},
          {"Imputer", ImportImputer},
          {"Binarizer", ImportBinarizer},
          {"ArrayFeatureExtractor", ImportArrayFeatureExtractor},
          {"LinearRegressor", {[](OnnxCall n) { return Transformed(n, Scores(n)); }, kOwnDType}},
          {"LinearClassifier", {ImportLinearClassifier, kOwnDType}},
          {"ZipMap", ImportZipMap}};
}

void StoreCoefficients(onnx::GraphProto& graph) {
  std::set<std::string> taken;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    const bool is_linear =
        node.domain() == kClassicalDomain && node.op_type().starts_with("Linear");
    if (!is_linear || node.input_size() != 1) continue;
    std::string owner = node.name().empty() ? node.op_type() : node.name();
    while (!taken.insert(owner).second) owner += '_';
    for (const char* part : kCoefficients) {
      std::string& input = *node.add_input();
      const auto found = std::ranges::find(node.attribute(), part, &onnx::AttributeProto::name);
      if (found == node.attribute().end() || found->floats().empty()) continue;
      onnx::TensorProto& stored = *graph.add_initializer();
      stored.set_name(input = Text(owner, ".", part));
      stored.set_data_type(onnx::TensorProto::FLOAT);
      stored.add_dims(found->floats_size());
      *stored.mutable_float_data() = found->floats();
    }
  }
}

}  // namespace pullback::internal
