#include "equations/integrate.h"

#include <cmath>
#include <limits>

#include "ops/report.h"
#include "pullback/ops/control_flow.h"
#include "pullback/ops/math.h"

namespace pullback::internal {
namespace {

// What the loop over the steps carries, before the states.
enum Carry : uint8_t { kTime, kStepSize, kArrived, kAttempts, kStates };

class Controller {
 public:
  Controller(const Attributes& attributes, const Values& operands, size_t differentiated)
      : attributes_(attributes),
        form_(attributes),
        captures_(Joined({}, std::span(operands).subspan(form_.stepped()))),
        differentiated_(differentiated),
        examples_(RowType(operands[form_.states]).shape) {}

  // The carries at the end of an interval, or where the steps gave out.
  Values Cross(Values start, const Values& rows) const {
    const Value end = StopGradient(rows[1]);
    const Value sign = Where(end < start[kTime], -1, ScalarLike(end, 1));
    const int64_t max_steps = attributes_.Int("max_steps");
    const auto goes_on = [&](const Values& now) {
      const Value moves = Abs(now[kTime] + sign * now[kStepSize] - now[kTime]) > 0;
      return Any(!now[kArrived] && (moves || now[kAttempts] == 0)) && now[kAttempts] < max_steps;
    };
    start[kStepSize] = FirstStepSize(start[kStepSize], start[kTime], end);
    return While(start, goes_on, [&](const Values& now) { return Attempt(now, rows, end, sign); },
                 {.max_iterations = max_steps});
  }

 private:
  // Until a step has been taken, the size is 0.
  Value FirstStepSize(Value size, Value begin, Value end) const {
    const double epsilon = end.dtype() == kFloat32 ? std::numeric_limits<float>::epsilon()
                                                   : std::numeric_limits<double>::epsilon();
    const Value guess = Maximum(1e-3 * Abs(end - begin), 4 * epsilon * Abs(begin));
    return Bounded(Where(size > 0, size, guess));
  }

  Value Bounded(Value size) const {
    return attributes_.Has("max_step") ? Minimum(size, attributes_.Float("max_step")) : size;
  }

  Values Attempt(const Values& now, const Values& rows, Value end, Value sign) const {
    const Values states = Part(now, kStates, form_.states);
    // Stretching a little spares a sliver of a step at the end.
    const Value is_last = 1.01 * now[kStepSize] >= Abs(end - now[kTime]);
    const Value target = Where(is_last, end, now[kTime] + sign * now[kStepSize]);
    const Values stepped =
        Replay(*end.builder(), *form_.step,
               Joined(Joined(Joined({now[kTime], target}, states), rows), captures_));
    const Value error = StopGradient(ErrorOverTolerance(states, stepped));
    const Value accepted = error <= 1 && !now[kArrived];
    const Value arrived = now[kArrived] || (accepted && is_last);
    // Rounding may have lengthened the step, and must not keep a rejected one from shrinking.
    const Value size = Bounded(Minimum(Abs(target - now[kTime]), now[kStepSize]) * Growth(error));
    Values next = {Where(accepted, target, now[kTime]),
                   Where(arrived, Maximum(size, now[kStepSize]), size), arrived,
                   now[kAttempts] + 1};
    for (size_t i = 0; i < states.size(); ++i) {
      Shape each = examples_;
      each.resize(states[i].rank(), 1);
      const Value state = Where(Reshape(accepted, each), stepped[i], states[i]);
      next.push_back(i < differentiated_ ? state : StopGradient(state));
    }
    return next;
  }

  // In each example's worst element. A sensitivity that is NaN is a result, and no failure.
  Value ErrorOverTolerance(const Values& states, const Values& stepped) const {
    Value worst;
    for (size_t i = 0; i < states.size(); ++i) {
      const Value tolerance =
          attributes_.Float("absolute_tolerance") +
          attributes_.Float("relative_tolerance") * Maximum(Abs(states[i]), Abs(stepped[i]));
      Value ratios = Abs(stepped[states.size() + i]) / tolerance;
      if (i > 0) ratios = Where(ratios > 0, ratios, 0);
      const Dim count = SizeOfAxes(ratios.shape(), std::ssize(examples_), ratios.rank());
      const Value largest = Max(Reshape(ratios, Joined(examples_, {count})), {{-1}});
      worst = i == 0 ? largest : Maximum(worst, largest);
    }
    return worst;
  }

  // The factor that would make the error nearly 1. NaN counts as a large error.
  Value Growth(Value error) const {
    constexpr double kSafety = 0.9;
    constexpr double kLeast = 0.2;
    constexpr double kMost = 10;
    const auto order = static_cast<double>(attributes_.Int("order"));
    const double large = std::pow(kSafety / kLeast, order);
    const double small = std::pow(kSafety / kMost, order);
    return kSafety * Exp(-1 / order * Log(Where(error < large, Maximum(error, small), large)));
  }

  const Attributes& attributes_;
  OdeintForm form_;
  Values captures_;
  size_t differentiated_;
  Shape examples_;
};

}  // namespace

std::vector<Type> OdeintForm::StepArguments(std::span<const Value> operands) const {
  std::vector<Type> types = TypesOf(operands);
  for (size_t i = states; i < stepped(); ++i) types[i] = RowType(operands[i]);
  const Type time = types[states];
  types.insert(types.begin(), 2, time);
  return types;
}

Integration::Integration(const Attributes& attributes, const Values& operands,
                         size_t differentiated) {
  Builder& builder = *operands[0].builder();
  const OdeintForm form(attributes);
  const Controller controller(attributes, operands, differentiated);
  const Type time = RowType(operands[form.states]);
  const Values start = {Full(builder, time, 0), Full(builder, time, 0),
                        Full(builder, {kBool, time.shape}, 1), Resolve(builder, 0, kInt64)};
  // An example that has failed keeps its time, and counts as arrived in the later intervals.
  const auto interval = [&](const Values& before, const Values& rows) {
    Values now = before;
    now[kTime] = Where(before[kArrived], StopGradient(rows[0]), before[kTime]);
    now[kArrived] = !before[kArrived];
    now[kAttempts] = start[kAttempts];
    now = controller.Cross(now, rows);
    now[kArrived] = now[kArrived] && before[kArrived];
    return ScanResult{now, Part(now, kStates, differentiated)};
  };
  const ScanResult all = Scan(Joined(start, Part(operands, 0, form.states)),
                              Part(operands, form.states, form.sequences), interval);
  results_ = all.outputs;
  succeeded_ =
      All(Report(all.carries[kArrived], all.carries[kTime],
                 Text("the steps became too small, or more than max_steps of ",
                      attributes.Int("max_steps"), ", and the integration failed at t = ")));
}

Value Integration::Checked(Value x) const { return Check(x, succeeded_, "the integration failed"); }

}  // namespace pullback::internal
