// Built in place of the rest of this folder where there is no CUDA toolkit.

#include "base/error.h"
#include "cuda/gpu_count.h"
#include "cuda/queue.h"

namespace pullback::internal::cuda {
namespace {

[[noreturn]] void Refuse() {
  throw Error("CUDA is not available: this Pullback was built without the CUDA toolkit",
              absl::StatusCode::kUnavailable);
}

}  // namespace

std::unique_ptr<Queue> OpenQueue(int /*ordinal*/, const Source& /*source*/,
                                 const Signature& /*signature*/,
                                 const CompileOptions& /*options*/) {
  Refuse();
}

int CountGpus() { Refuse(); }

}  // namespace pullback::internal::cuda
