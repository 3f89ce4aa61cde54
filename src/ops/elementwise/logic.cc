#include <limits>

#include "ops/families.h"
#include "ops/hopes.h"
#include "ops/rules.h"

namespace pullback {

using internal::Apply;

Value Equal(Operand x, Operand y) { return Apply("Equal", {x, y}); }
Value NotEqual(Operand x, Operand y) { return Apply("NotEqual", {x, y}); }
Value Less(Operand x, Operand y) { return Apply("Less", {x, y}); }
Value LessEqual(Operand x, Operand y) { return Apply("LessEqual", {x, y}); }
Value Greater(Operand x, Operand y) { return Apply("Greater", {x, y}); }
Value GreaterEqual(Operand x, Operand y) { return Apply("GreaterEqual", {x, y}); }
Value IsNan(Operand x) { return Apply("IsNan", {x}); }
Value IsInf(Operand x) { return Apply("IsInf", {x}); }
Value IsFinite(Operand x) { return Apply("IsFinite", {x}); }
Value And(Operand x, Operand y) { return Apply("And", {x, y}); }
Value Or(Operand x, Operand y) { return Apply("Or", {x, y}); }
Value Xor(Operand x, Operand y) { return Apply("Xor", {x, y}); }
Value Not(Operand x) { return Apply("Not", {x}); }
Value Where(Operand condition, Operand x, Operand y) { return Apply("Where", {condition, x, y}); }

namespace internal {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

OpDef Logical(std::string name, std::string summary, Value (*formula)(Operand, Operand)) {
  return Binary(std::move(name), std::move(summary), [formula](Value x, Value y) {
    SharedDType(Values{x, y}, Domain::kBools);
    return formula(x, y);
  });
}

Type WhereType(const Call& call) {
  RequireDomain(call[0], Domain::kBools);
  HopeOf(call.attributes);
  return {SharedDType(call.operands.subspan(1), Domain::kArithmetic), BroadcastOperandShapes(call)};
}

Value WhereJvp(const Call& call, const Values& tangents) {
  const auto branch = [&](int i) { return tangents[i].ok() ? Operand(tangents[i]) : Operand(0); };
  return Where(call[0], branch(1), branch(2));
}

}  // namespace

void RegisterLogic(OpRegistry& ops) {
  using enum Primitive;
  ops.Add(ElementwisePrimitive("Equal", "x = y.", kEqual, Domain::kArithmetic));
  ops.Add(ElementwisePrimitive("NotEqual", "x ≠ y.", kNotEqual, Domain::kArithmetic));
  ops.Add(ElementwisePrimitive("Less", "x < y.", kLess, Domain::kArithmetic));
  ops.Add(ElementwisePrimitive("LessEqual", "x ≤ y.", kLessEqual, Domain::kArithmetic));
  ops.Add(Binary("Greater", "x > y.", [](Value x, Value y) { return y < x; }));
  ops.Add(Binary("GreaterEqual", "x ≥ y.", [](Value x, Value y) { return y <= x; }));
  ops.Add(Unary("IsNan", "Whether x is NaN.", [](Value x) { return NotEqual(x, x); }));
  ops.Add(Unary("IsInf", "Whether x is infinite.",
                [](Value x) { return IsFloat(x.dtype()) ? Abs(x) == kInfinity : IsNan(x); }));
  ops.Add(Unary("IsFinite", "Whether x is neither infinite nor NaN.",
                [](Value x) { return IsFloat(x.dtype()) ? Abs(x) < kInfinity : Equal(x, x); }));
  ops.Add(Logical("And", "x and y.", Minimum));
  ops.Add(Logical("Or", "x or y.", Maximum));
  ops.Add(Logical("Xor", "x or y, but not both.", NotEqual));
  ops.Add(Unary("Not", "Not x.", [](Value x) { return Xor(x, true); }), {Trait::kNegates});
  ops.Add({.name = "Where",
           .summary = "x where the condition holds, and y elsewhere. A `hope` tells the compiler "
                      "the likely outcome.",
           .arity = 3,
           .attributes = {HopeSpec()},
           .first_typed_operand = 1,
           .traits = {Trait::kKeepsSign},
           .primitive = kWhere,
           .infer = WhereType,
           .jvp = WhereJvp,
           .transpose =
               [](const Call& c, Value g, int operand) {
                 return operand == 1 ? Where(c[0], g, 0) : Where(c[0], 0, g);
               },
           .batch = BatchElementwise});
}

}  // namespace internal
}  // namespace pullback
