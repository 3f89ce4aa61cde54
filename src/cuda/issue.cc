#include "cuda/issue.h"

#include <chrono>

#include "cuda/kernel_code.h"
#include "graph/control_flow.h"
#include "reference/evaluate_node.h"

namespace pullback::internal::cuda {
namespace {

struct KernelHasFailed {};

class Issuer {
 public:
  Issuer(const Frame& frame, const RunContext& context)
      : frame_(frame), context_(context), device_(context.device) {}

  void Issue(const Step& step) const { std::visit(*this, step.work); }

  void operator()(const Launch& launch) const {
    std::vector<uint64_t> arguments = {context_.failure, launch.first_failure};
    for (const auto& argument : launch.arguments) {
      const Address* address = std::get_if<Address>(&argument);
      arguments.push_back(address != nullptr ? At(*address) : std::get<uint64_t>(argument));
    }
    device_.Launch(context_.kernels[launch.kernel], launch.blocks, kBlockThreads, arguments);
  }

  void operator()(const Product& product) const {
    const auto& [left, right, result] = product.addresses;
    device_.Multiply(product, {At(left), At(right), At(result)}, context_.allow_tf32);
  }

  void operator()(const Callout& callout) const {
    try {
      switch (callout.node.op->primitive) {
        case Primitive::kScan: return Scan(callout);
        case Primitive::kCond: return Cond(callout);
        case Primitive::kWhile: return While(callout);
        default: return OnHost(callout);
      }
    } catch (Error& error) {
      if (error.place.empty()) error.place = callout.node.origin->ToString();
      throw;
    }
  }

 private:
  CUdeviceptr At(const Address& address) const {
    switch (address.home) {
      case Home::kArena: return frame_.arena + address.offset;
      case Home::kKey: return frame_.key;
      case Home::kInput: return frame_.inputs[address.index] + address.offset;
      case Home::kOutput: return frame_.outputs[address.index] + address.offset;
      case Home::kState: return context_.state[address.index] + address.offset;
      default: return context_.constants + address.offset;
    }
  }

  void Call(const Routine& routine, const Frame& frame) const {
    for (const Step& step : routine.steps) Issuer(frame, context_).Issue(step);
  }

  // What follows a failure is garbage, which could keep a loop going or upset a user's kernel.
  void Fetch(void* to, const Address& from, int64_t bytes) const {
    uint32_t failure = 0;
    device_.Download(to, At(from), bytes);
    device_.Download(&failure, context_.failure, sizeof(failure));
    device_.Wait();
    if (failure != kNoFailure) throw KernelHasFailed();
    RequireNotStopped(context_.options.stop);
  }

  bool Holds(const Address& condition) const {
    uint8_t holds = 0;
    Fetch(&holds, condition, sizeof(holds));
    return holds != 0;
  }

  void OnHost(const Callout& callout) const {
    std::deque<Tensor> operands;
    std::vector<const Tensor*> pointers;
    for (size_t i = 0; const Type& type : callout.operand_types) {
      Tensor& operand = operands.emplace_back(type.dtype, ToExtents(type.shape));
      Fetch(operand.data(), callout.operands[i++], operand.byte_size());
      pointers.push_back(&operand);
    }
    const std::vector<Tensor> results = EvaluateNode(callout.node, pointers);
    for (size_t i = 0; i < results.size(); ++i) {
      device_.Upload(At(callout.results[i]), results[i].data(), results[i].byte_size());
    }
    device_.Wait();
  }

  Frame FrameInside(const Callout& callout) const {
    Frame frame = {.arena = At(callout.arena), .key = At(callout.key)};
    for (const Address& operand : callout.operands) frame.inputs.push_back(At(operand));
    for (const Address& result : callout.results) frame.outputs.push_back(At(result));
    return frame;
  }

  void Cond(const Callout& callout) const {
    Frame frame = FrameInside(callout);
    frame.inputs.erase(frame.inputs.begin());
    frame.key = frame_.key;
    Call(callout.subroutines[Holds(callout.operands[0]) ? 0 : 1], frame);
  }

  void Scan(const Callout& callout) const {
    const ScanForm scan(callout.node.attributes);
    const int64_t length = scan.length.size();
    Frame frame = FrameInside(callout);
    for (int64_t i = 0; i < length; ++i) {
      const int64_t position = scan.reverse ? length - 1 - i : i;
      const auto row_of = [&](const Address& stacked, const Type& type) {
        return At(stacked) + position * (type.Bytes().size() / length);
      };
      for (size_t k = scan.carries; k < scan.carries + scan.sequences; ++k) {
        frame.inputs[k] = row_of(callout.operands[k], callout.operand_types[k]);
      }
      for (size_t k = scan.carries; k < callout.results.size(); ++k) {
        frame.outputs[k] = row_of(callout.results[k], callout.node.types[k]);
      }
      StartIteration(callout, i, scan.StepAt(position), frame);
      Call(callout.subroutines[0], frame);
    }
    FinishCarries(callout, length);
  }

  void While(const Callout& callout) const {
    const WhileForm loop(callout.node.attributes);
    Frame frame = FrameInside(callout);
    for (int64_t i = 0;; ++i) {
      StartIteration(callout, i, KeyStep::OfIteration(i), frame);
      Call(callout.subroutines[0], {frame.inputs, {At(callout.proceed)}, frame.arena, frame.key});
      if (!Holds(callout.proceed)) return FinishCarries(callout, i);
      loop.RequireWithinBound(i);
      Call(callout.subroutines[1], frame);
    }
  }

  // Where a carry lies after some iterations: it goes back and forth between two places.
  CUdeviceptr Carry(const Callout& callout, size_t k, int64_t iterations) const {
    if (iterations == 0) return At(callout.operands[k]);
    return At(iterations % 2 == 0 ? callout.results[k] : callout.spare_carries[k]);
  }

  void StartIteration(const Callout& callout, int64_t done, const KeyStep& step,
                      Frame& frame) const {
    for (size_t k = 0; k < callout.spare_carries.size(); ++k) {
      frame.inputs[k] = Carry(callout, k, done);
      frame.outputs[k] = Carry(callout, k, done + 1);
    }
    if (callout.key_kernel) {
      std::array<uint64_t, 4> arguments = {frame.key, frame_.key, step.advance, step.fold};
      device_.Launch(context_.kernels[*callout.key_kernel], 1, 1, arguments);
    }
  }

  void FinishCarries(const Callout& callout, int64_t iterations) const {
    for (size_t k = 0; k < callout.spare_carries.size(); ++k) {
      if (const CUdeviceptr last = Carry(callout, k, iterations); last != At(callout.results[k])) {
        device_.Copy(At(callout.results[k]), last, callout.node.types[k].Bytes().size());
      }
    }
  }

  const Frame& frame_;
  const RunContext& context_;
  Device& device_;
};

// A launch's time goes to the first of its groups.
void IssueAndTime(const Routine& routine, const Issuer& issuer, Device& device,
                  RunProfile& profile) {
  profile = {.plan = routine.summary,
             .group_seconds = std::vector<double>(routine.summary.groups.size())};
  device.Wait();
  const auto now = [began = std::chrono::steady_clock::now()] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  };
  for (const Step& step : routine.steps) {
    const double start = now();
    issuer.Issue(step);
    device.Wait();
    const double seconds = now() - start;
    profile.group_seconds[step.group] += seconds;
    const GroupSummary& group = routine.summary.groups[step.group];
    profile.ops.push_back({group.sources[0], group.ops[0], seconds});
    profile.tasks.push_back({0, static_cast<int>(step.group), start, seconds});
  }
}

}  // namespace

void Issue(const Routine& routine, const Frame& frame, const RunContext& context) {
  const Issuer issuer(frame, context);
  try {
    if (context.options.profile != nullptr) {
      return IssueAndTime(routine, issuer, context.device, *context.options.profile);
    }
    for (const Step& step : routine.steps) issuer.Issue(step);
  } catch (const KernelHasFailed&) {
    // Whoever collects the run's results finds the failure too, and reports it.
  }
}

}  // namespace pullback::internal::cuda
