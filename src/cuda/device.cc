#include "cuda/device.h"

#include <map>

#include "absl/strings/str_join.h"

namespace pullback::internal::cuda {
namespace {

// What cuBLAS recommends for Hopper. With a workspace of ours it allocates nothing in a capture.
constexpr int64_t kCublasWorkspaceBytes = 32 << 20;

void* AsPointer(CUdeviceptr address) { return std::bit_cast<void*>(address); }

cudaDataType TypeInCublas(DType dtype) {
  if (dtype == kBFloat16) return CUDA_R_16BF;
  return dtype == kFloat64 ? CUDA_R_64F : CUDA_R_32F;
}

}  // namespace

Device& Device::Open(int ordinal) {
  static std::mutex mutex;
  static auto& devices = *new std::map<int, Device*>();
  const std::scoped_lock lock(mutex);
  Device*& device = devices[ordinal];
  if (device == nullptr) device = new Device(ordinal);
  return *device;
}

Device::Device(int ordinal) {
  const auto check = [&](CUresult result) { driver_.Check(result, "start"); };
  int count = 0;
  check(driver_.cuInit(0));
  check(driver_.cuDeviceGetCount(&count));
  if (ordinal >= count) {
    throw Error(Text("there is no GPU cuda:", ordinal, "; CUDA finds ", count),
                absl::StatusCode::kUnavailable);
  }
  CUdevice device = 0;
  int major = 0;
  int minor = 0;
  check(driver_.cuDeviceGet(&device, ordinal));
  check(driver_.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  check(driver_.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  architecture_ = 10 * major + minor;
  nvrtc_options_ = nvrtc_.OptionsFor(architecture_);
  check(driver_.cuDevicePrimaryCtxRetain(&context_, device));
  const Turn turn(*this);
  check(driver_.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
}

// If the push fails, so does every call that needs the context, and that is where it is reported.
Device::Turn::Turn(Device& device)
    : device_(device),
      lock_(device.mutex_),
      pushed_(device.driver_.cuCtxPushCurrent(device.context_) == CUDA_SUCCESS) {}

Device::Turn::~Turn() {
  CUcontext popped = nullptr;
  if (pushed_) device_.driver_.cuCtxPopCurrent(&popped);
}

template <typename T>
std::shared_ptr<T> Device::Own(T* handle, auto release) {
  return {handle, [this, release](T* owned) {
            const Turn turn(*this);
            driver_.cuStreamSynchronize(stream_);
            release(owned);
          }};
}

Memory Device::Allocate(int64_t bytes) {
  CUdeviceptr address = 0;
  const CUresult result = driver_.cuMemAlloc(&address, std::max<int64_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY && workspace_.owner.use_count() == 1) {
    workspace_ = {};
    return Allocate(bytes);
  }
  driver_.Check(result, Text("allocate ", bytes, " bytes on the GPU"));
  return {address, bytes,
          Own(AsPointer(address), [this, address](void*) { driver_.cuMemFree(address); })};
}

Memory Device::Workspace(int64_t bytes) {
  // If it is held, a user's kernel is running this program in the midst of another.
  if (workspace_.owner.use_count() > 1) return Allocate(bytes);
  if (workspace_.bytes < bytes) {
    workspace_ = {};
    workspace_ = Allocate(bytes);
  }
  return workspace_;
}

void Device::ReleaseWorkspace(int64_t bytes) {
  if (workspace_.bytes == bytes) workspace_ = {};
}

std::shared_ptr<std::byte> Device::AllocatePinned(int64_t bytes) {
  void* memory = nullptr;
  driver_.Check(driver_.cuMemAllocHost(&memory, bytes), Text("pin ", bytes, " bytes on the host"));
  return Own(static_cast<std::byte*>(memory), driver_.cuMemFreeHost);
}

std::string Device::Compile(const std::string& source) const {
  return nvrtc_.Compile(source, nvrtc_options_);
}

std::string Device::DescribeCompiler() const {
  return Text("NVRTC ", nvrtc_.Version(), " ", absl::StrJoin(nvrtc_options_, " "));
}

std::shared_ptr<CUmod_st> Device::Load(const std::string& code) {
  CUmodule module = nullptr;
  driver_.Check(driver_.cuModuleLoadData(&module, code.data()), "load the kernels");
  return Own(module, driver_.cuModuleUnload);
}

Kernel Device::KernelOf(const std::shared_ptr<CUmod_st>& module, const std::string& name) {
  CUfunction kernel = nullptr;
  driver_.Check(driver_.cuModuleGetFunction(&kernel, module.get(), name.c_str()), "find a kernel");
  return {module, kernel};
}

// Setting the stream resets the workspace, so it comes first.
void Device::StartCublas() {
  if (cublas_handle_ != nullptr) return;
  const Cublas& cublas = cublas_.emplace();
  cublas_workspace_ = Allocate(kCublasWorkspaceBytes);
  cublasHandle_t handle = nullptr;
  cublas.Check(cublas.cublasCreate(&handle));
  cublas.Check(cublas.cublasSetStream(handle, stream_));
  cublas.Check(cublas.cublasSetWorkspace(handle, AsPointer(cublas_workspace_.address),
                                         kCublasWorkspaceBytes));
  cublas_handle_ = handle;
}

std::shared_ptr<CUgraphExec_st> Device::Capture(absl::FunctionRef<void()> issue) {
  const auto check = [&](CUresult result) { driver_.Check(result, "capture a graph"); };
  check(driver_.cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  const absl::Status issued = CatchErrors(issue);
  CUgraph graph = nullptr;
  const CUresult ended = driver_.cuStreamEndCapture(stream_, &graph);
  const std::unique_ptr<CUgraph_st, decltype(driver_.cuGraphDestroy)> owner(graph,
                                                                            driver_.cuGraphDestroy);
  RequireOk(issued);
  check(ended);
  CUgraphExec executable = nullptr;
  check(driver_.cuGraphInstantiateWithFlags(&executable, graph, 0));
  return Own(executable, driver_.cuGraphExecDestroy);
}

std::shared_ptr<CUevent_st> Device::NewEvent() {
  CUevent event = nullptr;
  driver_.Check(driver_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event");
  return Own(event, driver_.cuEventDestroy);
}

void Device::Upload(CUdeviceptr to, const void* from, int64_t bytes) {
  if (bytes > 0) {
    driver_.Check(driver_.cuMemcpyHtoDAsync(to, from, bytes, stream_), "copy to the GPU");
  }
}

void Device::Download(void* to, CUdeviceptr from, int64_t bytes) {
  if (bytes > 0) {
    driver_.Check(driver_.cuMemcpyDtoHAsync(to, from, bytes, stream_), "copy from the GPU");
  }
}

void Device::Copy(CUdeviceptr to, CUdeviceptr from, int64_t bytes) {
  if (bytes > 0) {
    driver_.Check(driver_.cuMemcpyDtoDAsync(to, from, bytes, stream_), "copy within the GPU");
  }
}

void Device::Launch(const Kernel& kernel, int64_t blocks, int64_t threads,
                    std::span<uint64_t> arguments) {
  Require(blocks <= INT32_MAX, "a kernel would need ", blocks, " blocks, more than a GPU takes");
  std::vector<void*> pointers;
  for (uint64_t& argument : arguments) pointers.push_back(&argument);
  driver_.Check(driver_.cuLaunchKernel(kernel.get(), blocks, 1, 1, threads, 1, 1, 0, stream_,
                                       pointers.data(), nullptr),
                "launch a kernel");
}

// cuBLAS stores by columns, and so sees each of our matrices transposed: it computes Cᵀ = Bᵀ·Aᵀ.
void Device::Multiply(const Product& product, const std::array<CUdeviceptr, 3>& arrays,
                      bool allow_tf32) {
  static constexpr std::array<float, 2> kFloats = {0, 1};
  static constexpr std::array<double, 2> kDoubles = {0, 1};
  const bool wide = product.dtype == kFloat64;
  const auto scalar = [&](size_t i) {
    return wide ? static_cast<const void*>(&kDoubles[i]) : &kFloats[i];
  };
  const auto operation = [](const MatrixLayout& layout) {
    return layout.by_columns ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  const cudaDataType type = TypeInCublas(product.operand_dtype);
  const cublasComputeType_t narrow =
      allow_tf32 && type == CUDA_R_32F ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  const auto& [a, b, c] = product.layouts;
  cublas_->Check(cublas_->cublasGemmStridedBatchedEx_64(
      cublas_handle_, operation(b), operation(a), product.columns, product.rows, product.inner,
      scalar(1), AsPointer(arrays[1]), type, b.leading, b.batch_stride, AsPointer(arrays[0]), type,
      a.leading, a.batch_stride, scalar(product.accumulates ? 1 : 0), AsPointer(arrays[2]),
      TypeInCublas(product.dtype), c.leading, c.batch_stride, product.batch,
      wide ? CUBLAS_COMPUTE_64F : narrow, CUBLAS_GEMM_DEFAULT));
}

void Device::Replay(CUgraphExec graph) {
  driver_.Check(driver_.cuGraphLaunch(graph, stream_), "launch a graph");
}

void Device::Record(CUevent event) {
  driver_.Check(driver_.cuEventRecord(event, stream_), "record an event");
}

void Device::Wait() { driver_.Check(driver_.cuStreamSynchronize(stream_), "finish its work"); }

void Device::Wait(CUevent event) {
  driver_.Check(driver_.cuEventSynchronize(event), "finish a run");
}

}  // namespace pullback::internal::cuda
