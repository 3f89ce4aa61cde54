#include <numbers>

#include "ops/rules.h"
#include "pullback/ops/activations.h"
#include "pullback/ops/math.h"
#include "pullback/optimizers.h"

namespace pullback {
namespace {

Value Fraction(Value taken, int64_t steps) {
  return internal::Build("schedule", {taken}, [&](internal::Builder&) {
    internal::Require(steps > 0, "a schedule cannot last ", steps, " steps");
    return taken / steps;
  });
}

}  // namespace

Schedule StepDecay(int64_t steps, double factor) {
  return [=](Value taken) { return Pow(factor, Floor(Fraction(taken, steps))); };
}

Schedule ExponentialDecay(int64_t steps, double factor) {
  return [=](Value taken) { return Pow(factor, Fraction(taken, steps)); };
}

Schedule PolynomialDecay(int64_t steps, double power, double last) {
  return
      [=](Value taken) { return last + (1 - last) * Pow(Relu(1 - Fraction(taken, steps)), power); };
}

Schedule CosineDecay(int64_t steps, int64_t warmup, double last) {
  return [=](Value taken) {
    const Value done = internal::Build("schedule", {taken}, [&](internal::Builder&) {
      internal::Require(warmup >= 0 && warmup <= steps, "a schedule of ", steps,
                        " steps cannot have a warm-up of ", warmup);
      // A warm-up that takes all the steps leaves none to fall in.
      return warmup == steps && steps > 0 ? OnesLike(taken)
                                          : Minimum(Fraction(taken - warmup, steps - warmup), 1);
    });
    const Value wave = (1 + Cos(std::numbers::pi * done)) / 2;
    return Where(taken < warmup, (taken + 1) / std::max<int64_t>(warmup, 1),
                 last + (1 - last) * wave);
  };
}

Schedule CyclicSchedule(int64_t period, double lowest) {
  return
      [=](Value taken) { return 1 - (1 - lowest) * Abs(2 * Mod(Fraction(taken, period), 1) - 1); };
}

}  // namespace pullback
