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

// A plan with its kernels and its memory on the device. All its methods need a Device::Turn, and
// throw Error.
class Instance {
 public:
  Instance(Device& device, Plan plan, std::vector<Kernel> kernels, const Signature& signature,
           DimBindings bindings);

  const DimBindings& bindings() const { return bindings_; }
  const Plan& plan() const { return plan_; }
  int64_t bytes() const { return bytes_; }

  // Puts a run on the stream. The inputs have been copied when it returns.
  Staging Start(const GivenInputs& inputs, uint64_t key, const std::vector<CUdeviceptr>& state,
                CUdeviceptr failure, bool allow_tf32, const RunOptions& options);
  // Waits for that run. Unless it has failed, this writes its outputs.
  void Finish(Staging staging, std::span<const MutableTensorView> outputs);

 private:
  void Run(const RunContext& context);

  Device& device_;
  Plan plan_;
  DimBindings bindings_;
  std::vector<Kernel> kernels_;

  // Both sides hold the key, the inputs and the outputs in this order, so that each way takes one
  // copy. The host then has the failure, and the device the constants and the arena.
  std::vector<std::optional<int64_t>> input_offsets_;
  std::vector<int64_t> output_offsets_;
  int64_t inputs_end_ = 0;
  int64_t outputs_end_ = 0;
  int64_t bytes_ = 0;
  Memory memory_;
  Frame frame_;
  std::vector<Staging> idle_;

  std::optional<std::vector<CUdeviceptr>> last_state_;
  std::shared_ptr<CUgraphExec_st> graph_;  // It holds the addresses of that state.
};

}  // namespace pullback::internal::cuda
