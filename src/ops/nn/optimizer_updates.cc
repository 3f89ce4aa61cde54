// Each op maps a parameter, its gradient and the optimizer's state to their next values.
#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/math.h"

namespace pullback::internal {
namespace {

// The first `count` operands have the parameter's shape, and the others are scalars.
void RequireOperandShapes(const Call& call, size_t count) {
  SharedDType(call.operands.first(count), Domain::kFloats);
  for (size_t i = 1; i < call.size(); ++i) {
    const Shape expected = i < count ? call[0].shape() : Shape();
    Require(call.Equal(call[i].shape(), expected), "input ", i, " must have the shape ", expected,
            ", not ", call[i].shape());
  }
}

double Decay(const Call& call, const char* name) {
  const double beta = call.attributes.Float(name);
  Require(beta >= 0 && beta < 1, name, " is ", beta, ", outside [0, 1)");
  return beta;
}

Value RateOf(const Call& call) { return CastIfNeeded(call.operands.back(), call[0].dtype()); }
double Epsilon(const Call& call) { return call.attributes.Float("epsilon"); }
Value Averaged(Value average, Value latest, double decay) {
  return decay * average + (1 - decay) * latest;
}

Values Sgd(const Call& call) { return {call[0] - RateOf(call) * call[1]}; }

Values Momentum(const Call& call) {
  const double momentum = Decay(call, "momentum");
  const Value velocity = momentum * call[2] + call[1];
  return {call[0] - RateOf(call) * (call.attributes.Bool("nesterov") ? call[1] + momentum * velocity
                                                                     : velocity),
          velocity};
}

Values ByRootOf(const Call& call, Value squares) {
  return {call[0] - RateOf(call) * (call[1] / (Sqrt(squares) + Epsilon(call))), squares};
}
Values AdaGrad(const Call& call) { return ByRootOf(call, call[2] + Square(call[1])); }
Values RmsProp(const Call& call) {
  return ByRootOf(call, Averaged(call[2], Square(call[1]), Decay(call, "decay")));
}

Values AdaDelta(const Call& call) {
  const Value square = Averaged(call[2], Square(call[1]), Decay(call, "decay"));
  const Value change = Sqrt((call[3] + Epsilon(call)) / (square + Epsilon(call))) * call[1];
  return {call[0] - RateOf(call) * change, square,
          Averaged(call[3], Square(change), Decay(call, "decay"))};
}

// What Adam and its kin share. Their bias corrections are folded into scalars, in float64 because
// 1 − βᵗ cancels.
struct Moments {
  explicit Moments(const Call& call)
      : call(call),
        beta1(Decay(call, "beta1")),
        beta2(Decay(call, "beta2")),
        mean(Averaged(call[2], call[1], beta1)),
        step(CastIfNeeded(call[call.size() - 2], kFloat64)),
        rate(CastIfNeeded(call.operands.back(), kFloat64) / (1 - Pow(beta1, step))) {}

  Value Narrowed(Value scalar) const { return Cast(scalar, mean.dtype()); }
  Value NextSquare() const { return Averaged(call[3], Square(call[1]), beta2); }

  Value NextParameter(Value direction, Value square) const {
    const Value unbias = Sqrt(1 - Pow(beta2, step));
    return call[0] - Narrowed(rate * unbias) *
                         (direction / (Sqrt(square) + Narrowed(Epsilon(call) * unbias)));
  }

  const Call& call;
  double beta1;
  double beta2;
  Value mean;
  Value step;
  Value rate;
};

Values Adam(const Call& call) {
  const Moments m(call);
  const Value square = m.NextSquare();
  return {m.NextParameter(m.mean, square), m.mean, square};
}

Values AdaMax(const Call& call) {
  const Moments m(call);
  const Value peak = Maximum(m.beta2 * call[3], Abs(call[1]) + Epsilon(call));
  return {call[0] - m.Narrowed(m.rate) * (m.mean / peak), m.mean, peak};
}

Values Nadam(const Call& call) {
  const Moments m(call);
  const Value square = m.NextSquare();
  const Value ahead =
      m.Narrowed(m.beta1 * (1 - Pow(m.beta1, m.step)) / (1 - Pow(m.beta1, m.step + 1)));
  return {m.NextParameter(ahead * m.mean + (1 - m.beta1) * call[1], square), m.mean, square};
}

Values AmsGrad(const Call& call) {
  const Moments m(call);
  const Value square = m.NextSquare();
  const Value peak = Maximum(call[4], square);
  return {m.NextParameter(m.mean, peak), m.mean, square, peak};
}

Values AdaBelief(const Call& call) {
  const Moments m(call);
  const Value surprise = Averaged(call[3], Square(call[1] - m.mean), m.beta2) + Epsilon(call);
  return {m.NextParameter(m.mean, surprise), m.mean, surprise};
}

// `held` names the optimizer's arrays, and `count` is their number.
OpDef Update(const std::string& name, const char* held, int count, bool counts_steps,
             std::vector<AttributeSpec> attributes, Values (*rule)(const Call&)) {
  return {
      .name = name + "Update",
      .summary = Text("From a parameter, its gradient, ", held, count == 0 ? "" : ", ",
                      counts_steps ? "the step (from 1) " : "", "and a learning rate, the next ",
                      count == 0 ? "parameter." : "parameter and arrays."),
      .arity = 3 + count + static_cast<int>(counts_steps),
      .attributes = std::move(attributes),
      .expand = [=](const Call& call) {
        RequireOperandShapes(call, 2 + count);
        return rule(call);
      }};
}

}  // namespace

void RegisterOptimizerUpdates(OpRegistry& ops) {
  const std::vector<AttributeSpec> betas = {{"beta1", 0.9}, {"beta2", 0.999}, {"epsilon", 1e-8}};
  ops.Add(Update("Sgd", "", 0, false, {}, Sgd));
  ops.Add(Update("Momentum", "its velocity", 1, false, {{"momentum", 0.9}, {"nesterov", false}},
                 Momentum));
  ops.Add(Update("AdaGrad", "the sum of its squares", 1, false, {{"epsilon", 1e-10}}, AdaGrad));
  ops.Add(Update("RmsProp", "its mean square", 1, false, {{"decay", 0.99}, {"epsilon", 1e-8}},
                 RmsProp));
  ops.Add(Update("AdaDelta", "its mean square, that of the changes", 2, false,
                 {{"decay", 0.9}, {"epsilon", 1e-6}}, AdaDelta));
  ops.Add(Update("Adam", "its mean, its mean square", 2, true, betas, Adam));
  ops.Add(Update("AdaMax", "its mean, its peak", 2, true, betas, AdaMax));
  ops.Add(Update("Nadam", "its mean, its mean square", 2, true, betas, Nadam));
  ops.Add(
      Update("AmsGrad", "its mean, its mean square, the peak of that", 3, true, betas, AmsGrad));
  ops.Add(Update("AdaBelief", "its mean, its variance", 2, true,
                 {betas[0], betas[1], {"epsilon", 1e-16}}, AdaBelief));
}

}  // namespace pullback::internal
