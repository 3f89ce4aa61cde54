#include "cuda/instance.h"

#include <cstring>

#include "base/saturate.h"
#include "base/strided.h"
#include "cuda/kernel_code.h"

namespace pullback::internal::cuda {
namespace {

// A graph takes memory and time for each launch, and a loop this long gains little from one.
constexpr int64_t kMostLaunchesCaptured = 20'000;

MutableTensorView DenseLike(const TensorView& like, std::byte* data) {
  return {like.dtype(), data, like.shape(), RowMajorStrides(like.shape())};
}

}  // namespace

Instance::Instance(Device& device, Plan plan, std::vector<Kernel> kernels,
                   const Signature& signature, DimBindings bindings)
    : device_(device),
      plan_(std::move(plan)),
      bindings_(std::move(bindings)),
      kernels_(std::move(kernels)) {
  const auto take = [&](int64_t bytes) {
    return std::exchange(workspace_bytes_, SaturatingAdd(workspace_bytes_, Aligned(bytes)));
  };
  take(sizeof(uint64_t));
  for (const NamedType& input : signature.inputs) {
    input_offsets_.push_back(input.needed
                                 ? std::optional(take(input.type.Bytes().Bind(bindings_).size()))
                                 : std::nullopt);
  }
  inputs_end_ = workspace_bytes_;
  for (const Type& output : signature.outputs) {
    output_offsets_.push_back(take(output.Bytes().Bind(bindings_).size()));
  }
  outputs_end_ = take(plan_.main.summary.arena_bytes);

  if (plan_.multiplies) device_.StartCublas();
  constants_ = device_.Allocate(plan_.constant_bytes);
  for (const auto& [offset, value] : plan_.constants) {
    device_.Upload(constants_.address + offset, value->data(), value->byte_size());
  }
  device_.Wait();
  device_.Workspace(workspace_bytes_);  // A plan that cannot fit is refused before its first run.
}

Instance::~Instance() {
  const Device::Turn turn(device_);
  device_.ReleaseWorkspace(workspace_bytes_);
}

Frame Instance::FrameAt(CUdeviceptr workspace) const {
  Frame frame = {.arena = workspace + outputs_end_, .key = workspace};
  for (const std::optional<int64_t> offset : input_offsets_) {
    frame.inputs.push_back(workspace + offset.value_or(0));
  }
  for (const int64_t offset : output_offsets_) frame.outputs.push_back(workspace + offset);
  return frame;
}

Staging Instance::Start(const GivenInputs& inputs, uint64_t key,
                        const std::vector<CUdeviceptr>& state, CUdeviceptr failure, bool allow_tf32,
                        const RunOptions& options) {
  const Memory workspace = device_.Workspace(workspace_bytes_);
  if (idle_.empty()) {
    idle_.push_back({device_.AllocatePinned(outputs_end_ + sizeof(uint32_t)), device_.NewEvent()});
  }
  Staging staging = std::move(idle_.back());
  idle_.pop_back();
  std::byte* host = staging.memory.get();
  std::memcpy(host, &key, sizeof(key));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (input_offsets_[i]) {
      CopyElements(*inputs[i], DenseLike(*inputs[i], host + *input_offsets_[i]));
    }
  }
  device_.Upload(workspace.address, host, inputs_end_);
  Run(workspace.address,
      {device_, kernels_, state, constants_.address, failure, allow_tf32, options});
  device_.Download(host + inputs_end_, workspace.address + inputs_end_, outputs_end_ - inputs_end_);
  device_.Download(host + outputs_end_, failure, sizeof(uint32_t));
  device_.Record(staging.done.get());
  return staging;
}

// A capture pays only if the run is repeated, so it is the second at the same addresses that is
// captured.
void Instance::Run(CUdeviceptr workspace, const RunContext& context) {
  const Routine& main = plan_.main;
  const auto issue = [&] { Issue(main, FrameAt(workspace), context); };
  if (workspace != last_workspace_ || !std::ranges::equal(last_state_, context.state)) {
    last_workspace_ = workspace;
    last_state_.assign(context.state.begin(), context.state.end());
    graph_ = nullptr;
    return issue();
  }
  if (main.waits || main.launches == 0 || main.launches > kMostLaunchesCaptured ||
      context.options.profile != nullptr) {
    return issue();
  }
  if (graph_ == nullptr) graph_ = device_.Capture(issue);
  device_.Replay(graph_.get());
}

void Instance::Finish(Staging staging, std::span<const MutableTensorView> outputs) {
  device_.Wait(staging.done.get());
  std::byte* host = idle_.emplace_back(std::move(staging)).memory.get();
  uint32_t failure = 0;
  std::memcpy(&failure, host + outputs_end_, sizeof(failure));
  if (failure != kNoFailure) throw plan_.failures.at(failure);
  for (size_t i = 0; i < outputs.size(); ++i) {
    CopyElements(DenseLike(outputs[i], host + output_offsets_[i]), outputs[i]);
  }
}

}  // namespace pullback::internal::cuda
