#pragma once

namespace pullback::internal {

// Unless it is told otherwise, Open MPI binds a rank to one core, or to one socket if there are
// more than two ranks. This undoes that default: the ranks of a machine divide its cores evenly.
void TakeShareOfCores();

}  // namespace pullback::internal
