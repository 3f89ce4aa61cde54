#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "cpu/executor/workspace.h"

namespace pullback::internal {

// Runs the tasks of a stretch side by side, each in one of the workspace's lanes, in the TBB arena
// of the caller. If some fail, it throws the error of the first.
using Task = absl::FunctionRef<void(const Stage& stage, int64_t task, int lane)>;
void ShareTasks(std::span<const Stage> stretch, Workspace& workspace, Task run);

// From within a task, for independent tasks that need nothing of a lane.
void ShareInnerTasks(const Workspace& workspace, int64_t tasks,
                     absl::FunctionRef<void(int64_t task)> run);

}  // namespace pullback::internal
