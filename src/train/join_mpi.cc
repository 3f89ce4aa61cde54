#include <dlfcn.h>

#include "base/error.h"
#include "pullback/communicator.h"
#include "train/rank_cores.h"

namespace pullback {

absl::StatusOr<std::unique_ptr<Communicator>> JoinMpi() {
  // It lies beside this library. MPI's own plugins need its symbols to be global.
  void* component = dlopen("libpullback_mpi.so", RTLD_NOW | RTLD_GLOBAL);
  void* join = component == nullptr ? nullptr : dlsym(component, "PullbackJoinMpi");
  if (join == nullptr) {
    return absl::UnavailableError(internal::Text("cannot load Pullback's MPI component: ",
                                                 dlerror()));  // NOLINT(*-mt-unsafe)
  }
  internal::TakeShareOfCores();
  absl::StatusOr<std::unique_ptr<Communicator>> joined;
  reinterpret_cast<void (*)(decltype(joined)&)>(join)(joined);
  return joined;
}

}  // namespace pullback
