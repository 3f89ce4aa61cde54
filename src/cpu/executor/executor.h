#pragma once

#include "absl/functional/function_ref.h"
#include "cpu/executor/run_memory.h"

namespace pullback::internal {

// Runs the workspace's plan, in the TBB arena of the caller. Throws Error.
void Execute(Workspace& workspace);

// The same for a whole program, in the memory that has furnished the workspace. Its draws take the
// next step of `store` unless it fails.
void ExecuteStep(Workspace& workspace, RunMemory& memory, StateStore& store);

// For a plan whose rows are apart: only those of one task of its last stage, on the calling thread.
void ExecuteRows(Workspace& workspace, int64_t task);

// Runs the tasks side by side, each in one of the workspace's lanes.
using Task = absl::FunctionRef<void(int64_t task, int lane)>;
void ShareTasks(Workspace& workspace, int64_t tasks, Task run);
// Likewise from within a task, for tasks that need nothing of a lane.
void ShareInnerTasks(const Workspace& workspace, int64_t tasks,
                     absl::FunctionRef<void(int64_t task)> run);

}  // namespace pullback::internal
