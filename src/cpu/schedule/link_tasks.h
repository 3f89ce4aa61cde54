#pragma once

#include <span>
#include <vector>

#include "cpu/loops.h"
#include "cpu/plan.h"

namespace pullback::internal {

// For each pass of a stage, the groups that it runs.
using GroupsOfStage = std::vector<std::vector<const Group*>>;

// Joins the plan's stages into stretches and phases, and finds what each task has to wait for.
void LinkTasks(const Loops& loops, std::span<const GroupsOfStage> groups, Plan& plan);

}  // namespace pullback::internal
