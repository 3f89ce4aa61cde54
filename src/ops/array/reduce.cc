#include "ops/array/reduction.h"
#include "ops/families.h"
#include "ops/hiding.h"
#include "pullback/ops/activations.h"
#include "pullback/ops/cumulative.h"
#include "pullback/ops/distance.h"
#include "pullback/ops/math.h"

namespace pullback {

using internal::Apply;
using internal::ToAttributes;

Value Sum(Operand x, const ReduceOptions& options) {
  return Apply("Sum", {x}, ToAttributes(options));
}
Value Prod(Operand x, const ReduceOptions& options) {
  return Apply("Prod", {x}, ToAttributes(options));
}
Value Mean(Operand x, const ReduceOptions& options) {
  return Apply("Mean", {x}, ToAttributes(options));
}
Value Max(Operand x, const ReduceOptions& options) {
  return Apply("Max", {x}, ToAttributes(options));
}
Value Min(Operand x, const ReduceOptions& options) {
  return Apply("Min", {x}, ToAttributes(options));
}
Value All(Operand x, const ReduceOptions& options) {
  return Apply("All", {x}, ToAttributes(options));
}
Value Any(Operand x, const ReduceOptions& options) {
  return Apply("Any", {x}, ToAttributes(options));
}
Value LogSumExp(Operand x, const ReduceOptions& options) {
  return Apply("LogSumExp", {x}, ToAttributes(options));
}
Value Bias(Operand x, Operand mean, const ReduceOptions& options) {
  return Apply("Bias", {x, mean}, ToAttributes(options));
}
Value Var(Operand x, const VarianceOptions& options) {
  return Apply(
      "Var", {x},
      ToAttributes({options.axes, options.keep_dims}).With("correction", options.correction));
}
Value Std(Operand x, const VarianceOptions& options) {
  return Apply(
      "Std", {x},
      ToAttributes({options.axes, options.keep_dims}).With("correction", options.correction));
}

namespace internal {
namespace {

// The derivative of each result along each of the elements that go into it.
using Weights = Value (*)(const Call&, const Reduction&);

JvpRule FromWeights(Weights weights) {
  return [weights](const Call& call, const Values& tangents) {
    const Reduction reduction(call[0].shape(), call.attributes);
    return Sum(tangents[0] * weights(call, reduction), reduction.options());
  };
}

OpDef ReductionPrimitive(std::string name, std::string summary, Primitive primitive, Domain domain,
                         JvpRule jvp) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .attributes = {{"axes", Ints()}, {"keep_dims", false}},
          .primitive = primitive,
          .infer =
              [domain](const Call& call) {
                return Type{SharedDType(call.operands, domain),
                            Reduction(call[0].shape(), call.attributes).ResultShape()};
              },
          .jvp = std::move(jvp),
          .batch = BatchOverAxes};
}

Value TransposeSum(const Call& call, Value cotangent, int /*operand*/) {
  return Broadcast(Reduction(call[0].shape(), call.attributes).Keep(cotangent), call[0].shape());
}

// A NaN has no equals, so all the shares are then NaN.
JvpRule ShareAmongTies(Value (*loses)(Operand x, Operand extreme)) {
  return [loses](const Call& call, const Values& tangents) {
    const Reduction reduction(call[0].shape(), call.attributes);
    const Value extreme = reduction.Keep(call.result());
    const Value ties = Sum(Cast(call[0] == extreme, extreme.dtype()), reduction.kept());
    const Value share = reduction.Finish(Sign(ties) / ties);
    return Sum(Hide(tangents[0], Not(loses(call[0], extreme)), Hiding::kFlat),
               reduction.options()) *
           share;
  };
}

// Without division, so that zeros are right at every order.
Value ProductOfOthers(const Call& call, const Reduction& reduction) {
  Value rest = call[0];
  Value others = OnesLike(rest);
  for (int64_t axis = 0; axis < rest.rank(); ++axis) {
    if (!reduction.reduces(axis)) continue;
    others *= CumProd(rest, {.axis = axis, .exclusive = true}) *
              CumProd(rest, {.axis = axis, .exclusive = true, .reverse = true});
    rest = Prod(rest, {{axis}, true});
  }
  // Some of them may overflow before they meet a zero.
  const Value zero = Cast(Not(Nonzero(call[0])), rest.dtype());
  const Value no_other_zero = Nonzero(Maximum(1 + zero - Sum(zero, reduction.kept()), 0));
  return Hide(others, no_other_zero, Hiding::kLaterFactor);
}

// Beside a zero only the signs of the finite factors count, and those cannot overflow.
Value ExpandProd(const Call& call, const Reduction& reduction) {
  Value x = call[0];
  if (IsFloat(x.dtype())) {
    const Value tame = Where(IsFinite(x), Sign(x), x);
    x = Where(Any(x == 0, reduction.kept()), tame, x);
  }
  return Apply("PlainProd", {x}, call.attributes);
}

Value ExpandMean(const Call& call, const Reduction& reduction) {
  const DType dtype = SharedDType(call.operands, Domain::kFloats);
  return Sum(call[0], reduction.options()) / DimValue(call.builder, reduction.Count(), dtype);
}

OpDef LogSumExpOp() {
  OpDef op = Reducer("LogSumExp", "ln Σ eˣ.", 1, [](const Call& call, const Reduction& reduction) {
    const Exponentials e = ShiftedExponentials(call[0], reduction.options().axes);
    return reduction.Finish(Log(e.sum) + e.shift);
  });
  op.jvp = FromWeights([](const Call& call, const Reduction& reduction) {
    const Ints& axes = reduction.options().axes;
    if (axes.size() == 1 || call[0].rank() == 1) {
      return Softmax(call[0], axes.empty() ? 0 : axes[0]);
    }
    const Exponentials e = ShiftedExponentials(call[0], axes);
    return e.terms * (1 / e.positive_sum);
  });
  op.batch = BatchOverAxes;
  return op;
}

// Deviations are taken from the mean first, so that a large offset does not cancel.
OpDef Spread(std::string name, std::string summary,
             Value (*formula)(Value deviations, Value divisor, const ReduceOptions&)) {
  OpDef op = Reducer(
      std::move(name), std::move(summary), 1,
      [formula](const Call& call, const Reduction& reduction) {
        const Value x = call[0];
        const Dim divisor = MaxDim(reduction.Count() - call.attributes.Int("correction"), 0);
        return formula(Deviations(x, reduction.options().axes),
                       DimValue(call.builder, divisor, x.dtype()), reduction.options());
      });
  op.attributes.emplace_back("correction", 1);
  return op;
}

OpDef Quantifier(std::string name, std::string summary,
                 Value (*extreme)(Operand, const ReduceOptions&)) {
  return Reducer(std::move(name), std::move(summary), 1,
                 [extreme](const Call& call, const Reduction& r) {
                   RequireDomain(call[0], Domain::kBools);
                   return extreme(call[0], r.options());
                 });
}

}  // namespace

void RegisterReduce(OpRegistry& ops) {
  using enum Primitive;
  OpDef sum = ReductionPrimitive("Sum", "Σ x.", kSum, Domain::kNumbers, LinearJvp);
  sum.transpose = TransposeSum;
  ops.Add(std::move(sum), {Trait::kKeepsSign});
  ops.Add(ReductionPrimitive("PlainProd", "Π x in any order, so it may overflow before a 0.", kProd,
                             Domain::kNumbers, FromWeights(ProductOfOthers)));
  OpDef prod = Reducer("Prod", "Π x.", 1, ExpandProd);
  prod.jvp = FromWeights(ProductOfOthers);
  prod.batch = BatchOverAxes;
  ops.Add(std::move(prod));
  ops.Add(ReductionPrimitive("Max", "The largest element.", kMax, Domain::kArithmetic,
                             ShareAmongTies(Less)),
          {Trait::kKeepsSign});
  ops.Add(ReductionPrimitive("Min", "The smallest element.", kMin, Domain::kArithmetic,
                             ShareAmongTies(Greater)),
          {Trait::kKeepsSign});
  ops.Add(Quantifier("All", "Whether every element is true.", Min));
  ops.Add(Quantifier("Any", "Whether some element is true.", Max));
  ops.Add(Reducer("Mean", "Σ x / n.", 1, ExpandMean), {Trait::kKeepsSign});
  ops.Add(LogSumExpOp());
  ops.Add(Reducer("Bias", "Σ (x − mean), for a given mean.", 2,
                  [](const Call& c, const Reduction& r) { return Sum(c[0] - c[1], r.options()); }));
  ops.Add(Spread("Var", "Σ (x − mean)² / (n − correction).",
                 [](Value deviations, Value divisor, const ReduceOptions& options) {
                   return Sum(Square(deviations), options) / divisor;
                 }),
          {Trait::kSumsSquares});
  OpDef deviation = Spread("Std", "The square root of Var.",
                           [](Value deviations, Value divisor, const ReduceOptions& options) {
                             return Norm2(deviations, options) / Sqrt(divisor);
                           });
  deviation.squared = [](const Call& c) { return Apply("Var", {c[0]}, c.attributes); };
  ops.Add(std::move(deviation));
}

}  // namespace internal
}  // namespace pullback
