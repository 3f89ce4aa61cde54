// The ops here exist only inside the compiler.
#include "ops/linalg/large_factorizations.h"

#include "ops/linalg/batched.h"
#include "ops/linalg/small_factorizations.h"
#include "ops/provenance.h"

namespace pullback::internal {
namespace {

OpDef Step(std::string name, int arity, std::vector<AttributeSpec> attributes,
           dense::Algorithm algorithm, decltype(OpDef::infer) infer) {
  OpDef op = Batched(std::move(name), "", algorithm, std::move(infer));
  op.arity = arity;
  op.attributes = std::move(attributes);
  return op;
}

Values Eliminated(Value a) {
  static const OpDef kOp = Step("Eliminate", 1, {}, dense::Eliminate, [](const Call& c) {
    return Types{{kFloat64, c[0].shape()}, {kFloat64, Replaced(c[0].shape(), 2, {})}};
  });
  return a.builder()->Add(kOp, {&a, 1}, {});
}

bool IsLarge(const Call& call) { return call[0].dim(1).size() > kLongestSmallSide; }

}  // namespace

Values LargeSolve(const Call& call) {
  static const OpDef kOp = Step("SolveEliminated", 3, {{"transposed", false}},
                                dense::SolveEliminated, [](const Call& c) { return TypeOf(c[2]); });
  if (!IsLarge(call) || call.attributes.Get<std::string>("triangle") != "none") return {};
  const bool transposed = IsMatrixTranspose(call[0]);
  Values operands = Eliminated(transposed ? OperandOf(call[0]) : call[0]);
  operands.push_back(call[1]);
  return call.builder.Add(kOp, operands, {{"transposed", transposed}});
}

Values LargeDeterminant(const Call& call) {
  static const OpDef kOp =
      Step("DeterminantOfEliminated", 2, {{"dtype", kFloat64}}, dense::DeterminantOfEliminated,
           [](const Call& c) {
             return Types(3, Type{c.attributes.Get<DType>("dtype"), {c[0].dim(0)}});
           });
  if (!IsLarge(call)) return {};
  return call.builder.Add(kOp, Eliminated(call[0]), {{"dtype", call[0].dtype()}});
}

}  // namespace pullback::internal
