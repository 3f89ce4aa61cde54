#include "runtime/compiled_program.h"

#include <oneapi/tbb/global_control.h>

#include <algorithm>
#include <mutex>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/philox.h"
#include "base/strided.h"
#include "cpu/executor/executor.h"
#include "cpu/executor/profiler.h"
#include "cpu/kernels/products.h"
#include "graph/state_store.h"
#include "runtime/failed_run.h"
#include "runtime/finite_check.h"

namespace pullback::internal {
namespace {

// More threads than TBB allows the process would only earn a warning from it.
int CountLanes(int threads) {
  if (threads == 1) return 1;
  const auto allowed = static_cast<int>(
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
  return threads == 0 ? allowed : std::min(threads, allowed);
}

InstructionSet ChooseInstructionSet(const std::string& name) {
  const std::vector<InstructionSet> sets = AvailableInstructionSets();
  const auto chosen =
      name.empty() ? sets.begin() : std::ranges::find(sets, name, &InstructionSet::name);
  Require(chosen != sets.end(), "the instruction set \"", name,
          "\" is not one of this CPU's: ", absl::StrJoin(InstructionSets(), ", "));
  return *chosen;
}

Target ChooseTarget(const CompileOptions& options) {
  const InstructionSet set = ChooseInstructionSet(options.instruction_set);
  return {set, options.fuse, options.fuse && options.machine_code && emit::DialectOf(set, kFloat32),
          options.mixed_precision && MultipliesPairs(set)};
}

int GpuOrdinal(const std::string& device) {
  int ordinal = 0;
  Require(device == "cuda" ||
              (device.starts_with("cuda:") &&
               absl::SimpleAtoi(device.substr(device.find(':') + 1), &ordinal) && ordinal >= 0),
          "the device \"", device, "\" is not one of cpu, cuda and cuda:N");
  return ordinal;
}

void AppendLayout(PlanKey& key, DType dtype, const Extents& shape, const Extents& strides) {
  key.push_back(std::ssize(shape) << 8 | static_cast<int64_t>(dtype));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    key.push_back(shape[axis]);
    key.push_back(shape[axis] == 1 ? 0 : strides[axis]);
  }
}

constexpr int64_t kNotGiven = -1;

struct ByteRange {
  explicit ByteRange(const TensorView& view) {
    if (view.size() == 0) return;
    const auto [low, high] = RangeOf(view.shape(), view.strides());
    const int64_t width = SizeOf(view.dtype());
    begin = reinterpret_cast<intptr_t>(view.data()) + low * width;
    end = begin + (high - low + 1) * width;
  }

  intptr_t begin = 0;
  intptr_t end = 0;
};

bool AnyOverlap(const GivenInputs& inputs, std::span<const MutableTensorView> outputs) {
  absl::InlinedVector<ByteRange, 16> read;
  for (const TensorView* input : inputs) {
    if (input != nullptr) read.emplace_back(*input);
  }
  return std::ranges::any_of(outputs, [&](const TensorView& output) {
    const ByteRange written(output);
    return std::ranges::any_of(
        read, [&](const ByteRange& r) { return r.begin < written.end && written.begin < r.end; });
  });
}

}  // namespace

CompiledProgram::CompiledProgram(Source source, Signature signature, State state,
                                 const CompileOptions& options)
    : source_(std::move(source)),
      target_(ChooseTarget(options)),
      signature_(std::move(signature)),
      state_(std::move(state)),
      checks_finite_(options.check_finite),
      plans_(options.cache_bytes, CountLanes(options.threads)) {
  if (options.device != "cpu") {
    gpu_ = cuda::OpenQueue(GpuOrdinal(options.device), source_, signature_, options);
    return;
  }
  if (options.threads > 1) arena_.emplace(CountLanes(options.threads));
  {
    const std::shared_lock lock(state_.store().mutex);
    for (const NamedType& tensor : signature_.state) {
      Tensor& stored = state_.store().At(tensor.name);
      state_data_.push_back(tensor.type.Describes(stored) ? stored.data() : nullptr);
    }
    storage_version_ = state_.store().storage_version;
  }
  split_ = Split(source_, signature_);
  // Without named dimensions the usual plan is known now, and so are the errors in making it.
  if (signature_.HasFixedShapes()) plans_.Insert(DenseKey(), MakeDensePlan());
}

PlanKey CompiledProgram::DenseKey() const {
  PlanKey key = {0};
  const auto append_dense = [&](const Type& type) {
    const Extents shape = ToExtents(type.shape);
    AppendLayout(key, type.dtype, shape, RowMajorStrides(shape));
  };
  for (const NamedType& input : signature_.inputs) append_dense(input.type);
  std::ranges::for_each(signature_.outputs, append_dense);
  return key;
}

std::shared_ptr<const Plan> CompiledProgram::DensePlan() const {
  if (gpu_ || checks_finite_ || !signature_.HasFixedShapes()) return nullptr;
  return plans_.Acquire(DenseKey(), [&](const Plan*) { return MakeDensePlan(); }).plan();
}

// A part would write an output while later ones have yet to read the input that lies there.
Plan CompiledProgram::PlanOn(const DimBindings& bindings, const Boundary& boundary, int threads,
                             Sharing sharing, const Plan* earlier) const {
  return split_ && !boundary.outputs_overlap_inputs
             ? PlanInParts(*split_, target_, bindings, boundary, threads, sharing, earlier)
             : MakePlan(source_, target_, bindings, boundary, threads);
}

Plan CompiledProgram::WithinLimits(Plan plan) const {
  RequireMemory("the run's arrays",
                SaturatingAdd(plan.summary.arena_bytes, plan.summary.scratch_bytes),
                source_.limits);
  return plan;
}

std::vector<Tensor> CompiledProgram::Run(Feeds feeds, const RunOptions& options) const {
  const DimBindings bindings = signature_.Bind(signature_.Match(feeds));
  std::vector<Type> types;
  Dim bytes = 0;
  for (size_t i = 0; i < signature_.outputs.size(); ++i) {
    const Type& type = types.emplace_back(signature_.OutputType(i, bindings));
    // Inputs that are too small for a node can make a size negative. The compiler names the node.
    if (std::ranges::any_of(type.shape, [](const Dim& dim) { return dim.size() < 0; })) {
      Summarize(bindings);
    }
    bytes = bytes + type.Bytes();
  }
  RequireMemory("the outputs", bytes.size(), source_.limits);
  std::vector<Tensor> outputs;
  for (const Type& type : types) outputs.emplace_back(type.dtype, ToExtents(type.shape));
  RunInto(feeds, std::vector<MutableTensorView>(outputs.begin(), outputs.end()), options);
  return outputs;
}

GivenInputs CompiledProgram::Match(Feeds feeds, std::span<const MutableTensorView> outputs) const {
  Require(outputs.size() == signature_.outputs.size(), "the program has ",
          signature_.outputs.size(), " outputs, not ", outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    Within([&] { return Text("output ", i); }, [&] { RequireOk(outputs[i].Validate()); });
  }
  return signature_.Match(feeds);
}

Plan CompiledProgram::PlanFor(const GivenInputs& inputs, std::span<const MutableTensorView> outputs,
                              int threads, Sharing sharing, const Plan* earlier) const {
  const DimBindings bindings = signature_.Bind(inputs);
  signature_.RequireOutputs(bindings, outputs);
  Boundary boundary = signature_.BoundaryFor(inputs, outputs);
  boundary.outputs_overlap_inputs = AnyOverlap(inputs, outputs);
  return WithinLimits(PlanOn(bindings, boundary, threads, sharing, earlier));
}

void CompiledProgram::RunInto(Feeds feeds, std::span<const MutableTensorView> outputs,
                              const RunOptions& options) const {
  const GivenInputs inputs = Match(feeds, outputs);
  try {
    gpu_ ? gpu_->Enqueue(inputs, outputs, StateFor(options), options, true)
         : RunOnCpu(inputs, outputs, options);
  } catch (Error& error) {
    BlameNonFinite(error, source_, signature_, inputs, StateFor(options));
    ShowBadIndex(error, source_, signature_, inputs, StateFor(options));
    throw;
  }
}

// Finding the node that made a NaN takes the run's inputs, so such a program does not queue.
void CompiledProgram::Enqueue(Feeds feeds, std::span<const MutableTensorView> outputs,
                              const RunOptions& options) const {
  if (!gpu_ || checks_finite_) return RunInto(feeds, outputs, options);
  gpu_->Enqueue(Match(feeds, outputs), outputs, StateFor(options), options, false);
}

void CompiledProgram::Flush() const {
  if (gpu_) gpu_->Flush();
}

void CompiledProgram::RunOnCpu(const GivenInputs& inputs,
                               std::span<const MutableTensorView> outputs,
                               const RunOptions& options) const {
  if (!split_ || options.profile != nullptr || AnyOverlap(inputs, outputs)) {
    return RunPlan(inputs, outputs, options, Sharing::kNone);
  }
  try {
    RunPlan(inputs, outputs, options, Sharing::kAlike);
  } catch (const Error& error) {
    // It may name the wrong layer. The run has changed nothing, so it can fail again.
    if (error.code != absl::StatusCode::kCancelled) {
      RunPlan(inputs, outputs, options, Sharing::kNone);
    }
    throw;
  }
}

void CompiledProgram::RunPlan(const GivenInputs& inputs, std::span<const MutableTensorView> outputs,
                              const RunOptions& options, Sharing sharing) const {
  PlanKey key = {static_cast<int64_t>(AnyOverlap(inputs, outputs)) +
                 2 * static_cast<int64_t>(sharing)};
  for (const TensorView* input : inputs) {
    if (input == nullptr) {
      key.push_back(kNotGiven);
    } else {
      AppendLayout(key, input->dtype(), input->shape(), input->strides());
    }
  }
  for (const TensorView& output : outputs) {
    AppendLayout(key, output.dtype(), output.shape(), output.strides());
  }

  // The key holds all that planning checks, so a run that finds its plan has passed those checks.
  const PlanCache::Lease lease = plans_.Acquire(key, [&](const Plan* latest) {
    return PlanFor(inputs, outputs, plans_.lanes(), sharing, latest);
  });
  Workspace& workspace = lease.workspace();
  SetArrays(workspace, inputs, outputs);

  const State& state = StateFor(options);
  const auto profiler =
      options.profile == nullptr ? nullptr : std::make_unique<Profiler>(workspace.plan);
  workspace.profiler = profiler.get();
  workspace.stop = &options.stop;
  if (arena_ && workspace.plan.uses_threads) {
    arena_->execute([&] { RunOnState(lease, state); });
  } else {
    RunOnState(lease, state);
  }
  if (profiler) *options.profile = profiler->Report();
}

void CompiledProgram::RunOnState(const PlanCache::Lease& lease, const State& state) const {
  Workspace& workspace = lease.workspace();
  StateStore& store = state.store();
  std::optional<RunLock> lock;
  if (!state_data_.empty()) lock.emplace(store, workspace.plan.writes_state);
  SetState(workspace, store);
  ExecuteStep(workspace, lease.memory(), store);
}

void CompiledProgram::SetState(Workspace& workspace, StateStore& store) const {
  const bool is_known = &store == &state_.store() && store.storage_version == storage_version_;
  for (size_t i = 0; i < state_data_.size(); ++i) {
    const NamedType& tensor = signature_.state[i];
    workspace.SetState(i, is_known && state_data_[i] != nullptr
                              ? state_data_[i]
                              : store.At(tensor.name, tensor.type).data());
  }
}

const Emitted* OnlyCodeOf(const Plan& plan) {
  if (plan.draws || plan.state_count > 0 || plan.stages.size() != 1 ||
      plan.stages[0].passes.size() != 1) {
    return nullptr;
  }
  const Pass& pass = plan.stages[0].passes[0];
  return pass.tiles == 1 && pass.instructions.size() == 1 ? pass.instructions[0].emitted.get()
                                                          : nullptr;
}

void SetArrays(Workspace& workspace, const GivenInputs& inputs,
               std::span<const MutableTensorView> outputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr) workspace.SetInput(i, inputs[i]->data());
  }
  for (size_t i = 0; i < outputs.size(); ++i) workspace.SetOutput(i, outputs[i].data());
}

PlanSummary CompiledProgram::Summarize(const DimBindings& dims) const {
  return gpu_ ? gpu_->Summarize(dims)
              : PlanOn(dims, signature_.DenseBoundary(), plans_.lanes()).summary;
}

}  // namespace pullback::internal
