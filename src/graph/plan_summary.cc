#include "graph/plan_summary.h"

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

}  // namespace internal
}  // namespace pullback
