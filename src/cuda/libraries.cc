#include "cuda/libraries.h"

#include <dlfcn.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "base/error.h"

namespace pullback::internal::cuda {
namespace {

constexpr std::string_view kMachineCodeFor = "--gpu-architecture=sm_";
constexpr std::string_view kPtxFor = "--gpu-architecture=compute_";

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

void Nvrtc::Check(nvrtcResult result, nvrtcProgram program) const {
  if (result == NVRTC_SUCCESS) return;
  size_t size = 1;
  nvrtcGetProgramLogSize(program, &size);
  std::string log(size, '\0');
  nvrtcGetProgramLog(program, log.data());
  throw Error(Text(nvrtcGetErrorString(result), ": ", log.c_str()), absl::StatusCode::kInternal);
}

std::string Nvrtc::Version() const {
  int major = 0;
  int minor = 0;
  Check(nvrtcVersion(&major, &minor));
  return Text(major, ".", minor);
}

std::vector<std::string> Nvrtc::OptionsFor(int architecture) const {
  int count = 0;
  Check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);  // In ascending order.
  Check(nvrtcGetSupportedArchs(known.data()));
  const auto newer = std::ranges::upper_bound(known, architecture);
  if (newer == known.begin()) {
    throw Error(
        Text("the GPU is an sm_", architecture, ", and this CUDA needs sm_", *newer, " or later"),
        absl::StatusCode::kUnavailable);
  }
  // As on the CPU, a product and a sum each round once.
  return {Text(newer[-1] == architecture ? kMachineCodeFor : kPtxFor, newer[-1]), "--std=c++17",
          "--fmad=false", "--device-as-default-execution-space"};
}

std::string Nvrtc::Compile(const std::string& source,
                           const std::vector<std::string>& options) const {
  nvrtcProgram program = nullptr;
  const absl::Cleanup destroy = [&] {
    if (program != nullptr) nvrtcDestroyProgram(&program);
  };
  const auto check = [&](nvrtcResult result) { Check(result, program); };
  std::vector<const char*> words;
  for (const std::string& option : options) words.push_back(option.c_str());
  check(nvrtcCreateProgram(&program, source.c_str(), "pullback.cu", 0, nullptr, nullptr));
  check(nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data()));
  const bool native = options[0].starts_with(kMachineCodeFor);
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
