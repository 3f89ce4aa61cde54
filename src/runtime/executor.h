#pragma once

#include "graph/state_store.h"
#include "runtime/workspace.h"

namespace pullback::internal {

// Runs the workspace's plan, in the TBB arena of the caller. Throws Error.
void Execute(Workspace& workspace);

// The same for a whole program, whose draws take the next step of `store` unless it fails.
void ExecuteStep(Workspace& workspace, StateStore& store);

}  // namespace pullback::internal
