// How often a plan runs an operation.
#pragma once

#include <algorithm>
#include <string>

#include "pullback/program.h"

namespace pullback {

inline int64_t Count(const GroupSummary& group, const std::string& op) {
  return std::ranges::count(group.ops, op);
}

inline int64_t Count(const PlanSummary& plan, const std::string& op) {
  int64_t count = 0;
  for (const GroupSummary& group : plan.groups) count += Count(group, op);
  return count;
}

}  // namespace pullback
