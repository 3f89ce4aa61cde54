#pragma once

#include "runtime/workspace.h"

namespace pullback::internal {

// Runs the workspace's plan, in the TBB arena of the caller. Throws Error.
void Execute(Workspace& workspace);

}  // namespace pullback::internal
