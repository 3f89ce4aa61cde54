#include "ops/fold_literals.h"

#include "base/error.h"
#include "graph/scalar_math.h"

namespace pullback::internal {
namespace {

// `numbers` are those of the nodes before it. Bools are 0 and 1.
double Compute(const Node& node, const std::vector<double>& numbers) {
  const Primitive primitive = node.op->primitive;
  const Type& type = node.types[0];
  Require(type.shape.empty() && (type.dtype == kFloat64 || type.dtype == kBool), "no literal");
  if (primitive == Primitive::kConstant) return node.attributes.Get<TensorPtr>("value")->item();
  Require(IsElementwise(primitive) || IsView(primitive), "no literal");
  const auto at = [&]<typename T>(size_t i) {
    return static_cast<T>(numbers[node.operands[i].node]);
  };
  if (IsView(primitive) || primitive == Primitive::kCast) {
    const double number = at.operator()<double>(0);
    return type.dtype == kBool ? static_cast<double>(number != 0) : number;
  }
  double number = 0;
  const bool done = VisitElementwise<bool>(primitive, [&]<Primitive kOp>() {
    if constexpr (IsDefinedFor<kOp, double>()) {
      ResultOf<kOp, double> result = {};
      if (!ApplyToElement<kOp, double>(at, result)) return false;
      number = static_cast<double>(result);
      return true;
    }
    return false;
  });
  Require(done, "no literal");
  return number;
}

Value ExpandAndCompute(std::string_view op, const Operands& literals,
                       const Attributes& attributes) {
  Builder builder(State(), StandardOps());
  builder.context = {.origin = std::make_shared<const Origin>(), .inline_composites = true};
  Values constants;
  for (const Operand& literal : literals) {
    const bool is_bool = std::holds_alternative<bool>(literal.literal());
    constants.push_back(Resolve(builder, literal, is_bool ? kBool : kFloat64));
  }
  const Value result = builder.Add(op, constants, attributes);
  std::vector<double> numbers;
  for (const Node& node : builder.nodes()) numbers.push_back(Compute(node, numbers));
  return Value::OfLiteral(numbers[result.id().node], result.dtype() == kBool);
}

}  // namespace

// With no graph to keep an error, the op that takes the empty value reports it.
Value FoldLiterals(std::string_view op, const Operands& literals, const Attributes& attributes) {
  return CatchErrors([&] { return ExpandAndCompute(op, literals, attributes); }).value_or(Value());
}

}  // namespace pullback::internal
