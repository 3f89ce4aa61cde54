#include "cuda/gpu_count.h"

#include "base/error.h"
#include "cuda/libraries.h"

namespace pullback::internal::cuda {

int CountGpus() {
  const Driver driver;
  int count = 0;
  driver.Check(driver.cuInit(0), "start");
  driver.Check(driver.cuDeviceGetCount(&count), "start");
  if (count == 0) throw Error("CUDA finds no GPU", absl::StatusCode::kUnavailable);
  return count;
}

}  // namespace pullback::internal::cuda
