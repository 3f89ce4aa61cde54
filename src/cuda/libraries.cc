#include "cuda/libraries.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "base/error.h"

namespace pullback::internal::cuda {
namespace {

[[noreturn]] void FailToLoad() {
  throw Error(Text("CUDA is not available: ", dlerror()),  // NOLINT(*-mt-unsafe)
              absl::StatusCode::kUnavailable);
}

}  // namespace

Library::Library(const std::string& file) : handle_(dlopen(file.c_str(), RTLD_NOW)) {
  if (handle_ == nullptr) FailToLoad();
}

void* Library::Find(const char* symbol) const {
  void* function = dlsym(handle_, symbol);
  if (function == nullptr) FailToLoad();
  return function;
}

void Driver::Check(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS) return;
  const char* cause = nullptr;
  cuGetErrorString(result, &cause);
  throw Error(Text("CUDA cannot ", doing, ": ",
                   cause != nullptr ? cause : Text("error ", static_cast<int>(result))),
              result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                                 : absl::StatusCode::kUnavailable);
}

std::string Nvrtc::Compile(const std::string& source, int architecture) const {
  nvrtcProgram program = nullptr;
  const absl::Cleanup destroy = [&] {
    if (program != nullptr) nvrtcDestroyProgram(&program);
  };
  const auto check = [&](nvrtcResult result) {
    if (result == NVRTC_SUCCESS) return;
    size_t size = 1;
    nvrtcGetProgramLogSize(program, &size);
    std::string log(size, '\0');
    nvrtcGetProgramLog(program, log.data());
    throw Error(Text(nvrtcGetErrorString(result), ": ", log.c_str()), absl::StatusCode::kInternal);
  };
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);  // In ascending order.
  check(nvrtcGetSupportedArchs(known.data()));
  const auto newer = std::ranges::upper_bound(known, architecture);
  if (newer == known.begin()) {
    throw Error(
        Text("the GPU is an sm_", architecture, ", and this CUDA needs sm_", *newer, " or later"),
        absl::StatusCode::kUnavailable);
  }
  const bool native = newer[-1] == architecture;
  const std::string target = Text("--gpu-architecture=", native ? "sm_" : "compute_", newer[-1]);
  // As on the CPU, a product and a sum each round once.
  const std::array options = {target.c_str(), "--std=c++17", "--fmad=false",
                              "--device-as-default-execution-space"};
  check(nvrtcCreateProgram(&program, source.c_str(), "pullback.cu", 0, nullptr, nullptr));
  check(nvrtcCompileProgram(program, options.size(), options.data()));
  size_t size = 0;
  check((native ? nvrtcGetCUBINSize : nvrtcGetPTXSize)(program, &size));
  std::string code(size, '\0');
  check((native ? nvrtcGetCUBIN : nvrtcGetPTX)(program, code.data()));
  return code;
}

void Cublas::Check(cublasStatus_t status) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(Text("cuBLAS: ", cublasGetStatusString(status)),
              status == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                                   : absl::StatusCode::kUnavailable);
}

}  // namespace pullback::internal::cuda
