// The loop that chooses an integration's steps.
#pragma once

#include "ops/control/subgraphs.h"

namespace pullback::internal {

// The operands of an Odeint node are the first states, the sequences and the captures. The first
// state is the solution and the others are its sensitivities. A sequence has a row for each
// interval of time, and the first two hold where those begin and end. The step maps the times
// between which to go, the states, a row of each sequence and the captures to the next states and
// their errors. Under Vmap, times, states and rows begin with the examples' axes.
struct OdeintForm {
  explicit OdeintForm(const Attributes& attributes)
      : step(attributes.Get<FunctionPtr>("step")),
        states(attributes.Int("states")),
        sequences(attributes.Int("sequences")) {}

  size_t stepped() const { return states + sequences; }
  std::vector<Type> StepArguments(std::span<const Value> operands) const;

  FunctionPtr step;
  size_t states;
  size_t sequences;
};

class Integration {
 public:
  // States after the first `differentiated` only have a say in the steps' sizes.
  Integration(const Attributes& attributes, const Values& operands, size_t differentiated);

  // Those states at the end of each interval.
  const Values& results() const { return results_; }
  // x, unless the integration has failed.
  Value Checked(Value x) const;

 private:
  Values results_;
  Value succeeded_;
};

}  // namespace pullback::internal
