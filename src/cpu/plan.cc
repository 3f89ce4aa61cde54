#include "cpu/plan.h"

namespace pullback::internal {

void ForEachInstruction(const Plan& plan,
                        absl::FunctionRef<void(const Plan&, const Pass&, size_t)> visit) {
  for (const Part& part : plan.parts) ForEachInstruction(*part.plan, visit);
  for (const Stage& stage : plan.stages) {
    for (const Pass& pass : stage.passes) {
      for (size_t i = 0; i < pass.instructions.size(); ++i) {
        visit(plan, pass, i);
        if (const auto& callout = pass.instructions[i].callout) {
          for (const auto& subplan : callout->subplans) ForEachInstruction(*subplan, visit);
        }
      }
    }
  }
}

}  // namespace pullback::internal
