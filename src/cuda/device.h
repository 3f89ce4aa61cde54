#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "cuda/libraries.h"
#include "cuda/plan.h"

namespace pullback::internal::cuda {

// It keeps its module loaded.
using Kernel = std::shared_ptr<CUfunc_st>;

// Memory of the device.
struct Memory {
  CUdeviceptr address = 0;
  int64_t bytes = 0;
  std::shared_ptr<void> owner;
};

// One GPU. All programs share its one stream, which keeps those that share a state in order. What
// it hands out is released once the stream is done with it. Its methods throw Error.
class Device {
 public:
  // It lasts as long as the process, as the GPU's primary context does.
  static Device& Open(int ordinal);

  // Tensor cores do from the A100 on.
  bool multiplies_bfloat16() const { return architecture_ >= 80; }

  // Code that this GPU can load. Many threads may compile at once.
  std::string Compile(const std::string& source) const;
  // All that decides such code, apart from its source.
  std::string DescribeCompiler() const;

  // Gives this thread the GPU's context, and sole use of the stream. All below needs one.
  class Turn {
   public:
    explicit Turn(Device& device);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    Device& device_;
    std::unique_lock<std::recursive_mutex> lock_;
    bool pushed_;
  };

  Memory Allocate(int64_t bytes);
  // Memory for one run, to be held while the run is issued. Runs follow one another on the stream,
  // so all programs share it. It gives way to an allocation that does not fit otherwise.
  Memory Workspace(int64_t bytes);
  // Frees the workspace if this was the size that it was kept for.
  void ReleaseWorkspace(int64_t bytes);
  std::shared_ptr<std::byte> AllocatePinned(int64_t bytes);
  std::shared_ptr<CUmod_st> Load(const std::string& code);
  Kernel KernelOf(const std::shared_ptr<CUmod_st>& module, const std::string& name);
  // Multiply needs this first, and a capture does not allow it.
  void StartCublas();
  // Records what `issue` puts on the stream, in place of running it.
  std::shared_ptr<CUgraphExec_st> Capture(absl::FunctionRef<void()> issue);
  std::shared_ptr<CUevent_st> NewEvent();

  // These go on the stream. The host's memory must stay as it is until they are done.
  void Upload(CUdeviceptr to, const void* from, int64_t bytes);
  void Download(void* to, CUdeviceptr from, int64_t bytes);
  void Copy(CUdeviceptr to, CUdeviceptr from, int64_t bytes);
  void Launch(const Kernel& kernel, int64_t blocks, int64_t threads, std::span<uint64_t> arguments);
  void Multiply(const Product& product, const std::array<CUdeviceptr, 3>& arrays, bool allow_tf32);
  void Replay(CUgraphExec graph);
  void Record(CUevent event);

  void Wait();
  void Wait(CUevent event);

 private:
  explicit Device(int ordinal);
  template <typename T>
  std::shared_ptr<T> Own(T* handle, auto release);

  Driver driver_;
  Nvrtc nvrtc_;
  std::optional<Cublas> cublas_;
  std::recursive_mutex mutex_;  // A user's kernel may itself run a program.
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  int architecture_ = 0;
  std::vector<std::string> nvrtc_options_;
  cublasHandle_t cublas_handle_ = nullptr;
  Memory cublas_workspace_;
  Memory workspace_;
};

}  // namespace pullback::internal::cuda
