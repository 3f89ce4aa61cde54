#include "cuda/queue.h"

#include <deque>
#include <list>

#include "base/philox.h"
#include "cuda/instance.h"
#include "cuda/kernel_cache.h"
#include "cuda/kernel_code.h"
#include "graph/control_flow.h"
#include "graph/state_store.h"

namespace pullback::internal::cuda {
namespace {

// Each holds a copy of its inputs, and a few are enough to keep the GPU busy.
constexpr size_t kMostQueued = 8;

struct GpuCopy : DeviceCopy {
  GpuCopy(Device& device, int64_t bytes) : device(device), memory(device.Allocate(bytes)) {}

  void Download(Tensor& tensor) override {
    const Device::Turn turn(device);
    device.Download(tensor.data(), memory.address, tensor.byte_size());
    device.Wait();
  }

  Device& device;
  Memory memory;
};

// The address of an up-to-date copy of the tensor.
CUdeviceptr Mirror(Device& device, Tensor& tensor, std::unique_ptr<DeviceCopy>& slot) {
  if (slot != nullptr && &static_cast<GpuCopy&>(*slot).device != &device) {
    slot->Fetch(tensor);
    slot = nullptr;
  }
  if (slot == nullptr || slot->newer == DeviceCopy::Newer::kHost) {
    const Device::Turn turn(device);
    if (slot == nullptr) slot = std::make_unique<GpuCopy>(device, tensor.byte_size());
    device.Upload(static_cast<GpuCopy&>(*slot).memory.address, tensor.data(), tensor.byte_size());
    device.Wait();
    slot->newer = DeviceCopy::Newer::kNeither;
  }
  return static_cast<GpuCopy&>(*slot).memory.address;
}

class GpuQueue : public Queue {
 public:
  GpuQueue(Device& device, const Source& source, const Signature& signature,
           const CompileOptions& options)
      : device_(device), source_(source), signature_(signature), options_(options) {
    if (signature_.HasFixedShapes()) InstanceFor({});
    const Device::Turn turn(device_);
    failure_ = device_.Allocate(sizeof(kNoFailure));
    ClearFailure();
  }

  void Enqueue(const GivenInputs& inputs, std::span<const MutableTensorView> outputs,
               const State& state, const RunOptions& options, bool flush) override {
    const DimBindings bindings = signature_.Bind(inputs);
    signature_.RequireOutputs(bindings, outputs);
    RequireNotStopped(options.stop);
    const std::scoped_lock lock(mutex_);
    FinishAllBut(kMostQueued - 1);
    Start(InstanceFor(bindings), inputs, outputs, state, options);
    if (flush) FinishAllBut(0);
  }

  void Flush() override {
    const std::scoped_lock lock(mutex_);
    FinishAllBut(0);
  }

  PlanSummary Summarize(const DimBindings& bindings) const override {
    return PlanFor(bindings).main.summary;
  }

 private:
  struct Run {
    std::shared_ptr<Instance> instance;
    std::vector<MutableTensorView> outputs;
    State state;
    std::optional<int64_t> step = {};  // If it draws.
    Staging staging = {};
  };

  Plan PlanFor(const DimBindings& bindings) const {
    constexpr int64_t kSlicesInABudget = 8;
    PlanOptions options = {source_.fuse, options_.mixed_precision && device_.multiplies_bfloat16()};
    if (const std::optional<int64_t> budget = options_.memory_budget) {
      options.slice_bytes = std::clamp<int64_t>(*budget / kSlicesInABudget, 1, options.slice_bytes);
    }
    return cuda::MakePlan(source_, bindings, signature_.DenseBoundary(), options);
  }

  // A plan costs a compilation, so the two of an epoch's full and last minibatch always stay.
  std::shared_ptr<Instance> InstanceFor(const DimBindings& bindings) {
    const auto known = std::ranges::find(instances_, bindings, &Instance::bindings);
    if (known != instances_.end()) {
      instances_.splice(instances_.begin(), instances_, known);
      return *known;
    }
    Plan plan = PlanFor(bindings);
    int64_t bytes = plan.main.summary.arena_bytes;
    for (auto kept = instances_.begin(); kept != instances_.end();) {
      bytes += (*kept)->bytes();
      for (const std::string& kernel : (*kept)->plan().kernels) bytes += std::ssize(kernel);
      kept = kept == instances_.begin() || bytes <= options_.cache_bytes ? std::next(kept)
                                                                         : instances_.erase(kept);
    }
    std::vector<Kernel> kernels = FindKernels(device_, plan.kernels);
    const Device::Turn turn(device_);
    return instances_.emplace_front(std::make_shared<Instance>(
        device_, std::move(plan), std::move(kernels), signature_, bindings));
  }

  void Start(std::shared_ptr<Instance> instance, const GivenInputs& inputs,
             std::span<const MutableTensorView> outputs, const State& state,
             const RunOptions& options) {
    StateStore& store = state.store();
    const RunLock lock(store, !signature_.updated.empty());
    std::vector<Tensor*> tensors;
    std::vector<CUdeviceptr> addresses;
    for (const NamedType& named : signature_.state) {
      Tensor& tensor = *tensors.emplace_back(&store.At(named.name, named.type));
      store.WithDeviceCopy(tensor, [&](std::unique_ptr<DeviceCopy>& slot) {
        addresses.push_back(Mirror(device_, tensor, slot));
      });
    }
    for (const int updated : signature_.updated) store.NoteWriteOnDevice(*tensors[updated]);

    Run run = {std::move(instance), {outputs.begin(), outputs.end()}, state};
    if (run.instance->plan().main.draws) run.step = store.step++;
    try {
      const Device::Turn turn(device_);
      run.staging = run.instance->Start(inputs, FoldKey(store.seed, run.step.value_or(0)),
                                        addresses, failure_.address, options_.allow_tf32, options);
    } catch (...) {
      GiveBackStep(run);
      throw;
    }
    queued_.push_back(std::move(run));
  }

  // The failure stays set on the device, so none of the runs after a failed one has committed.
  void FinishAllBut(size_t count) {
    if (queued_.size() <= count) return;
    const Device::Turn turn(device_);
    try {
      for (; queued_.size() > count; queued_.pop_front()) {
        Run& run = queued_.front();
        run.instance->Finish(std::move(run.staging), run.outputs);
      }
    } catch (const Error&) {
      std::ranges::for_each(std::views::reverse(queued_), GiveBackStep);
      queued_.clear();
      ClearFailure();
      throw;
    }
  }

  static void GiveBackStep(const Run& run) {
    if (run.step) run.state.store().GiveBackStep(*run.step);
  }

  void ClearFailure() {
    device_.Upload(failure_.address, &kNoFailure, sizeof(kNoFailure));
    device_.Wait();
  }

  Device& device_;
  const Source& source_;
  const Signature& signature_;
  CompileOptions options_;
  std::mutex mutex_;
  Memory failure_;
  std::list<std::shared_ptr<Instance>> instances_;  // The most recently used first.
  std::deque<Run> queued_;
};

}  // namespace

std::unique_ptr<Queue> OpenQueue(int ordinal, const Source& source, const Signature& signature,
                                 const CompileOptions& options) {
  return std::make_unique<GpuQueue>(Device::Open(ordinal), source, signature, options);
}

}  // namespace pullback::internal::cuda
