#include "cpu/plan.h"

namespace pullback {

std::string ToString(RunsOn place) {
  return std::array{"CPU", "GPU", "cuBLAS"}[static_cast<size_t>(place)];
}

namespace internal {

void NoteSource(const Origin& origin, GroupSummary& group) {
  constexpr size_t kMostSources = 8;
  if (group.sources.size() == kMostSources ||
      (!group.sources.empty() && group.ops.size() > 8 * kMostSources)) {
    return;
  }
  if (std::string text = origin.ToString(); std::ranges::count(group.sources, text) == 0) {
    group.sources.push_back(std::move(text));
  }
}

void ForEachInstruction(const Plan& plan,
                        absl::FunctionRef<void(const Plan&, const Pass&, size_t)> visit) {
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

}  // namespace internal
}  // namespace pullback
