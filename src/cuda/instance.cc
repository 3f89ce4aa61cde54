#include "cuda/instance.h"

#include <cstring>

#include "base/saturate.h"
#include "base/strided.h"
#include "cuda/write_kernel.h"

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
    return std::exchange(bytes_, SaturatingAdd(bytes_, Aligned(bytes)));
  };
  take(sizeof(uint64_t));
  for (const NamedType& input : signature.inputs) {
    input_offsets_.push_back(input.needed
                                 ? std::optional(take(input.type.Bytes().Bind(bindings_).size()))
                                 : std::nullopt);
  }
  inputs_end_ = bytes_;
  for (const Type& output : signature.outputs) {
    output_offsets_.push_back(take(output.Bytes().Bind(bindings_).size()));
  }
  outputs_end_ = take(plan_.constant_bytes);
  const int64_t arena_offset = take(plan_.main.summary.arena_bytes);

  memory_ = device_.Allocate(bytes_);
  if (plan_.multiplies) device_.StartCublas();
  frame_ = {.arena = memory_.address + arena_offset, .key = memory_.address};
  for (const std::optional<int64_t> offset : input_offsets_) {
    frame_.inputs.push_back(memory_.address + offset.value_or(0));
  }
  for (const int64_t offset : output_offsets_) frame_.outputs.push_back(memory_.address + offset);
  for (const auto& [offset, value] : plan_.constants) {
    device_.Upload(memory_.address + outputs_end_ + offset, value->data(), value->byte_size());
  }
  device_.Wait();
}

Staging Instance::Start(const GivenInputs& inputs, uint64_t key,
                        const std::vector<CUdeviceptr>& state, CUdeviceptr failure, bool allow_tf32,
                        const RunOptions& options) {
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
  device_.Upload(memory_.address, host, inputs_end_);
  Run({device_, kernels_, state, memory_.address + outputs_end_, failure, allow_tf32, options});
  device_.Download(host + inputs_end_, memory_.address + inputs_end_, outputs_end_ - inputs_end_);
  device_.Download(host + outputs_end_, failure, sizeof(uint32_t));
  device_.Record(staging.done.get());
  return staging;
}

// A capture pays only if the run is repeated, so it is the second on one state that is captured.
void Instance::Run(const RunContext& context) {
  const Routine& main = plan_.main;
  const auto issue = [&] { Issue(main, frame_, context); };
  if (!last_state_ || !std::ranges::equal(*last_state_, context.state)) {
    last_state_.emplace(context.state.begin(), context.state.end());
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
