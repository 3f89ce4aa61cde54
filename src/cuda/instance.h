#pragma once

#include <memory>
#include <vector>

#include "cuda/issue.h"
#include "graph/signature.h"

namespace pullback::internal::cuda {

// Page-locked memory of the host, through which one run's arrays pass.
struct Staging {
  std::shared_ptr<std::byte> memory;
  std::shared_ptr<CUevent_st> done;
};

// A plan with its kernels and its constants on the device. Its constructor and methods need a
// Device::Turn, and throw Error.
class Instance {
 public:
  Instance(Device& device, Plan plan, std::vector<Kernel> kernels, const Signature& signature,
           DimBindings bindings);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  const DimBindings& bindings() const { return bindings_; }
  const Plan& plan() const { return plan_; }
  int64_t bytes() const { return workspace_bytes_ + plan_.constant_bytes; }

  // Puts a run on the stream. The inputs have been copied when it returns.
  Staging Start(const GivenInputs& inputs, uint64_t key, const std::vector<CUdeviceptr>& state,
                CUdeviceptr failure, bool allow_tf32, const RunOptions& options);
  // Waits for that run. Unless it has failed, this writes its outputs.
  void Finish(Staging staging, std::span<const MutableTensorView> outputs);

 private:
  Frame FrameAt(CUdeviceptr workspace) const;
  void Run(CUdeviceptr workspace, const RunContext& context);

  Device& device_;
  Plan plan_;
  DimBindings bindings_;
  std::vector<Kernel> kernels_;

  // Both sides hold the key, the inputs and the outputs in this order, so that each way takes one
  // copy. The host then has the failure, and the device's workspace the arena.
  std::vector<std::optional<int64_t>> input_offsets_;
  std::vector<int64_t> output_offsets_;
  int64_t inputs_end_ = 0;
  int64_t outputs_end_ = 0;
  int64_t workspace_bytes_ = 0;
  Memory constants_;
  std::vector<Staging> idle_;

  // The addresses in the last run, which the graph holds.
  CUdeviceptr last_workspace_ = 0;
  std::vector<CUdeviceptr> last_state_;
  std::shared_ptr<CUgraphExec_st> graph_;
};

}  // namespace pullback::internal::cuda
