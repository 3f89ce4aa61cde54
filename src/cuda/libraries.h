#pragma once

// NVIDIA's libraries. They are loaded on first use, so Pullback itself loads without them.

#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

#include <string>
#include <string_view>
#include <vector>

namespace pullback::internal::cuda {

// A shared library that stays loaded. Throws Error.
class Library {
 public:
  explicit Library(const std::string& file);

 protected:
  void* Find(const char* symbol) const;

 private:
  void* handle_;
};

// The headers rename a function whose meaning has changed, so the name is expanded before it is
// quoted.
#define PULLBACK_QUOTED(name) #name
// NOLINTBEGIN(*-macro-parentheses)
#define PULLBACK_FUNCTION(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(Find(PULLBACK_QUOTED(name)))
// NOLINTEND(*-macro-parentheses)

struct Driver : Library {
  Driver() : Library("libcuda.so.1") {}
  // Throws Error for a failure, and says what was being done.
  void Check(CUresult result, std::string_view doing) const;

  PULLBACK_FUNCTION(cuInit);
  PULLBACK_FUNCTION(cuGetErrorString);
  PULLBACK_FUNCTION(cuDeviceGetCount);
  PULLBACK_FUNCTION(cuDeviceGet);
  PULLBACK_FUNCTION(cuDeviceGetAttribute);
  PULLBACK_FUNCTION(cuDevicePrimaryCtxRetain);
  PULLBACK_FUNCTION(cuCtxPushCurrent);
  PULLBACK_FUNCTION(cuCtxPopCurrent);
  PULLBACK_FUNCTION(cuStreamCreate);
  PULLBACK_FUNCTION(cuStreamSynchronize);
  PULLBACK_FUNCTION(cuStreamBeginCapture);
  PULLBACK_FUNCTION(cuStreamEndCapture);
  PULLBACK_FUNCTION(cuGraphInstantiateWithFlags);
  PULLBACK_FUNCTION(cuGraphLaunch);
  PULLBACK_FUNCTION(cuGraphDestroy);
  PULLBACK_FUNCTION(cuGraphExecDestroy);
  PULLBACK_FUNCTION(cuEventCreate);
  PULLBACK_FUNCTION(cuEventRecord);
  PULLBACK_FUNCTION(cuEventSynchronize);
  PULLBACK_FUNCTION(cuEventDestroy);
  PULLBACK_FUNCTION(cuMemAlloc);
  PULLBACK_FUNCTION(cuMemFree);
  PULLBACK_FUNCTION(cuMemAllocHost);
  PULLBACK_FUNCTION(cuMemFreeHost);
  PULLBACK_FUNCTION(cuMemcpyHtoDAsync);
  PULLBACK_FUNCTION(cuMemcpyDtoHAsync);
  PULLBACK_FUNCTION(cuMemcpyDtoDAsync);
  PULLBACK_FUNCTION(cuModuleLoadData);
  PULLBACK_FUNCTION(cuModuleGetFunction);
  PULLBACK_FUNCTION(cuModuleUnload);
  PULLBACK_FUNCTION(cuLaunchKernel);
};

struct Nvrtc : Library {
  Nvrtc() : Library("libnvrtc.so." + std::to_string(CUDA_VERSION / 1000)) {}
  // They ask for machine code for an architecture such as 90. For one that it does not know, they
  // ask for the PTX of an older one, which the driver translates. All four throw Error.
  std::vector<std::string> OptionsFor(int architecture) const;
  std::string Compile(const std::string& source, const std::vector<std::string>& options) const;
  std::string Version() const;
  void Check(nvrtcResult result, nvrtcProgram program = nullptr) const;

  PULLBACK_FUNCTION(nvrtcVersion);
  PULLBACK_FUNCTION(nvrtcGetErrorString);
  PULLBACK_FUNCTION(nvrtcGetNumSupportedArchs);
  PULLBACK_FUNCTION(nvrtcGetSupportedArchs);
  PULLBACK_FUNCTION(nvrtcCreateProgram);
  PULLBACK_FUNCTION(nvrtcCompileProgram);
  PULLBACK_FUNCTION(nvrtcGetProgramLogSize);
  PULLBACK_FUNCTION(nvrtcGetProgramLog);
  PULLBACK_FUNCTION(nvrtcGetCUBINSize);
  PULLBACK_FUNCTION(nvrtcGetCUBIN);
  PULLBACK_FUNCTION(nvrtcGetPTXSize);
  PULLBACK_FUNCTION(nvrtcGetPTX);
  PULLBACK_FUNCTION(nvrtcDestroyProgram);
};

struct Cublas : Library {
  Cublas() : Library("libcublas.so." + std::to_string(CUBLAS_VER_MAJOR)) {}
  void Check(cublasStatus_t status) const;

  PULLBACK_FUNCTION(cublasGetStatusString);
  PULLBACK_FUNCTION(cublasCreate);
  PULLBACK_FUNCTION(cublasSetStream);
  PULLBACK_FUNCTION(cublasSetWorkspace);
  PULLBACK_FUNCTION(cublasGemmStridedBatchedEx_64);
};

#undef PULLBACK_FUNCTION
#undef PULLBACK_QUOTED

}  // namespace pullback::internal::cuda
