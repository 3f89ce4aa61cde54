#include "equations/setup.h"

#include <cmath>

namespace pullback::internal {
namespace {

bool MayDraw(const Node& node) {
  return node.attributes.Has("stream") &&
         !(node.attributes.Has("inference") && node.attributes.Bool("inference"));
}

Value InType(const char* what, Value given, const Type& type) {
  Require(given.dtype() == type.dtype && MayBeEqual(given.shape(), type.shape), what, " must be ",
          type, ", not ", TypeOf(given));
  return BroadcastIfNeeded(given, type.shape);
}

}  // namespace

Caller::Caller(const char* op, const Operand& operand)
    : op_(op),
      builder_(operand.value().builder()),
      is_from_user_(builder_ != nullptr && builder_->context.origin == nullptr) {}

Value Caller::Call(const char* what, Value like, absl::FunctionRef<Value()> function) const {
  const Value result = [&] {
    const Override origin(builder_->context.origin,
                          is_from_user_ ? nullptr : builder_->context.origin);
    return function();
  }();
  RequireOk(builder_->status());
  builder_->RequireOwn(result);
  return InType(Text("the result of ", what).c_str(), result, TypeOf(like));
}

Body Caller::Traced(const char* what, const std::vector<Type>& types, const Body& function) const {
  const Closure closure = Trace(*builder_, types, [&](const Values& arguments) {
    return Values{Call(what, arguments.back(), [&] { return function(arguments)[0]; })};
  });
  Require(!AnyNode(*closure.function, MayDraw), what,
          " would draw other random values each time; draw them outside it");
  return [op = op_, closure, types](Values arguments) {
    return Values{Build(op, {arguments.back()}, [&](Builder& builder) {
      for (size_t i = 0; i < types.size(); ++i) {
        arguments[i] = InType("the function's argument", arguments[i], types[i]);
      }
      return Replay(builder, *closure.function, Joined(arguments, closure.captures));
    })};
  };
}

ArrayFunction Caller::Traced(const char* what, Value like, const ArrayFunction& function) const {
  Require(function != nullptr, what, " is empty");
  const Body body =
      Traced(what, {TypeOf(like)}, [&](const Values& x) { return Values{function(x[0])}; });
  return [body](Value x) { return body({x})[0]; };
}

double ToleranceOr(std::optional<double> tolerance, Value like, double in_float32,
                   double in_float64) {
  if (!tolerance) return like.dtype() == kFloat32 ? in_float32 : in_float64;
  Require(*tolerance > 0 && std::isfinite(*tolerance), "a tolerance must be positive, not ",
          *tolerance);
  return *tolerance;
}

void RequirePositive(const char* name, int64_t count) {
  Require(count > 0, name, " must be positive, not ", count);
}

}  // namespace pullback::internal
