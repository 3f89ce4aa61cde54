#pragma once

#include "cpu/executor/run_memory.h"

namespace pullback::internal {

// Runs the workspace's plan, in the TBB arena of the caller. Throws Error.
void Execute(Workspace& workspace);

// The same for a whole program, in the memory that has furnished the workspace. Its draws take the
// next step of `store` unless it fails.
void ExecuteStep(Workspace& workspace, RunMemory& memory, StateStore& store);

// For a plan whose rows are apart: only those of one task of its last stage, on the calling thread.
void ExecuteRows(Workspace& workspace, int64_t task);

}  // namespace pullback::internal
