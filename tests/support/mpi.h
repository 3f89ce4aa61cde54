#pragma once

#include <string>

#include "paths.h"

namespace pullback {

inline constexpr bool kHasMpi = !std::string_view(PULLBACK_MPIRUN).empty();

// The start of a command that runs on this machine alone, over shared memory.
inline std::string MpiRun(int ranks, const std::string& binding = "--bind-to none") {
  return "'" PULLBACK_MPIRUN
         "' --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader "
         "--mca mpi_yield_when_idle 1 " +
         binding + " -n " + std::to_string(ranks);
}

}  // namespace pullback
