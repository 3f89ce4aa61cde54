// Running sums and products are both linear recurrences, and so are the derivatives of a linear
// recurrence. One kernel thus serves them all, at every order and without division.
#include "pullback/ops/cumulative.h"

#include "graph/visit_dtype.h"
#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/slice.h"

namespace pullback {
namespace {

internal::Attributes ToAttributes(const CumulativeOptions& options) {
  return {{"axis", options.axis}, {"exclusive", options.exclusive}, {"reverse", options.reverse}};
}

}  // namespace

using internal::Apply;

Value CumSum(Operand x, const CumulativeOptions& options) {
  return Apply("CumSum", {x}, ToAttributes(options));
}
Value CumProd(Operand x, const CumulativeOptions& options) {
  return Apply("CumProd", {x}, ToAttributes(options));
}
Value LinearRecurrence(Operand a, Operand b) { return Apply("LinearRecurrence", {a, b}); }

namespace internal {
namespace {

void RecurRowsKernel(const Attributes& /*attributes*/, std::span<const TensorView> operands,
                     std::span<const MutableTensorView> results) {
  const int64_t length = results[0].shape()[1];
  const int64_t size = results[0].size();
  VisitArithmetic(results[0].dtype(), [&]<typename T>() {
    // Doubles keep a long float32 sum accurate, and unsigned integers wrap.
    using Wide = std::conditional_t<std::floating_point<T>, double, uint64_t>;
    const auto* a = static_cast<const T*>(operands[0].data());
    const auto* b = static_cast<const T*>(operands[1].data());
    auto* h = static_cast<T*>(results[0].data());
    for (int64_t first = 0; first < size; first += length) {
      auto carried = static_cast<Wide>(h[first] = b[first]);
      for (int64_t i = first + 1; i < first + length; ++i) {
        carried = static_cast<Wide>(a[i]) * carried + static_cast<Wide>(b[i]);
        h[i] = static_cast<T>(carried);
      }
    }
  });
}

Type RecurRowsType(const Call& call) {
  Require(call[0].rank() == 2 && call.Equal(call[0].shape(), call[1].shape()),
          "needs two matrices of one shape, not ", call[0].shape(), " and ", call[1].shape());
  return {SharedDType(call.operands, Domain::kNumbers), call[0].shape()};
}

// Moves the last axis one place on, with `first` entering at its start.
Value Delay(Value x, double first) {
  const Value entering =
      Full(*x.builder(), {x.dtype(), Replaced(x.shape(), x.rank() - 1, {1})}, first);
  return Narrow(Concat({entering, x}, -1), -1, 0, x.dim(-1));
}

Value RecurRowsJvp(const Call& call, const Values& t) {
  const Value from_a = t[0].ok() ? MulOrZero(t[0], Delay(call.result(), 0)) : Value();
  return call.Reapply({call[0], AddTerms(from_a, t[1])});
}

Values RecurRowsVjp(const Call& call, const Values& cotangents,
                    const std::vector<bool>& /*wanted*/) {
  const Value back =
      Reverse(call.Reapply({Delay(Reverse(call[0], 1), 0), Reverse(cotangents[0], 1)}), 1);
  return {MulOrZero(back, Delay(call.result(), 0)), back};
}

Value ExpandLinearRecurrence(const Call& call) {
  const Shape shape = BroadcastOperandShapes(call);
  const int64_t last = NormalizeAxis(-1, shape);
  const auto rows = [&](Value x) {
    return Reshape(Broadcast(x, shape), {SizeOfAxes(shape, 0, last), shape[last]});
  };
  return Reshape(Apply("RecurRows", {rows(call[0]), rows(call[1])}), shape);
}

OpDef Cumulative(std::string name, std::string summary, double identity, Value (*run)(Value)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attributes = {{"axis", -1}, {"exclusive", false}, {"reverse", false}},
          .expand = [identity, run](const Call& call) {
            const int64_t axis = AxisOf(call, call[0]);
            const auto orient = [&](Value x) {
              return call.attributes.Bool("reverse") ? Reverse(x, -1) : x;
            };
            const Value x = orient(MoveAxis(call[0], axis, -1));
            const Value running = run(call.attributes.Bool("exclusive") ? Delay(x, identity) : x);
            return MoveAxis(orient(running), -1, axis);
          }};
}

}  // namespace

void RegisterCumulative(OpRegistry& ops) {
  ops.Add({.name = "RecurRows",
           .summary = "LinearRecurrence on two matrices of one shape.",
           .arity = 2,
           .primitive = Primitive::kHostKernel,
           .infer = RecurRowsType,
           .kernel = RecurRowsKernel,
           .jvp = RecurRowsJvp,
           .vjp = RecurRowsVjp});
  ops.Add({.name = "LinearRecurrence",
           .summary = "h[i] = a[i]·h[i − 1] + b[i] along the last axis, from h[0] = b[0].",
           .arity = 2,
           .expand = ExpandLinearRecurrence});
  ops.Add(Cumulative("CumSum", "The running sum along an axis.", 0,
                     [](Value x) { return LinearRecurrence(1, x); }));
  ops.Add(Cumulative("CumProd", "The running product along an axis.", 1, [](Value x) {
    const Value first = Broadcast(Iota(*x.builder(), x.dim(-1)) == 0, x.shape());
    return LinearRecurrence(x, Where(first, x, 0));
  }));
}

}  // namespace internal
}  // namespace pullback
