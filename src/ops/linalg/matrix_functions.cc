// No derivative here goes through eigenvectors, so all are right at repeated eigenvalues.
#include "pullback/ops/matrix_functions.h"

#include "ops/linalg/batched.h"
#include "pullback/ops/slice.h"

namespace pullback {

using internal::Apply;

Value MatrixExp(Operand a) { return Apply("MatrixExp", {a}); }
Value MatrixSqrt(Operand a) { return Apply("MatrixSqrt", {a}); }
Value MatrixLog(Operand a) { return Apply("MatrixLog", {a}); }

namespace internal {
namespace {

Type FunctionType(const Call& call) {
  const auto& function = call.attributes.Get<std::string>("function");
  Require(function == "exp" || function == "sqrt" || function == "log",
          "the function must be exp, sqrt or log");
  return SquareType(call);
}

Value SlopeAt(const Call& call, Value a, Value direction) {
  return Apply("BatchMatrixFunctionSlope", {a, direction}, call.attributes);
}

// The second derivative along two directions, as a linear function of the last. It is the corner
// of a slope, since that of f([[A, E], [0, A]]) is the slope along E. E is brought to the size of
// A, or it would upset the scaling.
Value Curvature(const Call& call, Value a, Value first, Value second) {
  const auto size = [](Value x) {
    const Value largest = StopGradient(Max(Abs(x), {{1, 2}, true}));
    return Where(largest > 0, largest, 1);
  };
  const auto blocks = [](Value diagonal, Value corner) {
    return Concat({Concat({diagonal, corner}, 2), Concat({ZerosLike(corner), diagonal}, 2)}, 1);
  };
  const Value scale = size(first) / size(a);
  const Value slope = SlopeAt(call, blocks(a, first / scale), blocks(second, ZerosLike(a)));
  const Dim n = a.dim(1);
  return Narrow(Narrow(slope, 1, 0, n), 2, n, n) * scale;
}

Value SlopeJvp(const Call& call, const Values& t) {
  return AddTerms(t[0].ok() ? Curvature(call, call[0], call[1], t[0]) : Value(),
                  t[1].ok() ? SlopeAt(call, call[0], t[1]) : Value());
}

// The transpose of a derivative is that at the transpose.
Values SlopeVjp(const Call& call, const Values& g, const std::vector<bool>& wanted) {
  return {wanted[0] ? Curvature(call, T(call[0]), T(call[1]), g[0]) : Value(),
          wanted[1] ? SlopeAt(call, T(call[0]), g[0]) : Value()};
}

OpDef MatrixFunction(std::string name, std::string summary, const std::string& function) {
  return {.name = std::move(name), .summary = std::move(summary), .expand = [=](const Call& c) {
            return OverBatch(c, SquareBatch(c), "BatchMatrixFunction", {{"function", function}});
          }};
}

}  // namespace

void RegisterMatrixFunctions(OpRegistry& ops) {
  OpDef value = Batched("BatchMatrixFunction", "The exp, sqrt or log of [batch, n, n].",
                        dense::MatrixFunction, FunctionType,
                        [](const Call& c, const Values& t) { return SlopeAt(c, c[0], t[0]); });
  value.attributes = {{"function", AttributeKind::kString}};
  OpDef slope =
      Batched("BatchMatrixFunctionSlope", "How BatchMatrixFunction changes along a second input.",
              dense::MatrixFunction, FunctionType, SlopeJvp);
  slope.arity = 2;
  slope.attributes = value.attributes;
  slope.vjp = SlopeVjp;
  ops.Add(std::move(value));
  ops.Add(std::move(slope), {Trait::kMixesMatrices});
  ops.Add(MatrixFunction("MatrixExp", "The exponential of each matrix.", "exp"));
  ops.Add(MatrixFunction("MatrixSqrt", "The principal square root of each matrix.", "sqrt"));
  ops.Add(MatrixFunction("MatrixLog", "The principal logarithm of each matrix.", "log"));
}

}  // namespace internal
}  // namespace pullback
