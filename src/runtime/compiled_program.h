#pragma once

#include <oneapi/tbb/task_arena.h>

#include <optional>
#include <span>

#include "cpu/make_plan.h"
#include "cuda/queue.h"
#include "graph/signature.h"
#include "graph/state_store.h"
#include "runtime/plan_cache.h"

namespace pullback::internal {

// What a Program is a handle to. Its methods throw Error.
class CompiledProgram {
 public:
  CompiledProgram(Source source, Signature signature, State state, const CompileOptions& options);

  std::vector<Tensor> Run(Feeds feeds, const RunOptions& options) const;
  void RunInto(Feeds feeds, std::span<const MutableTensorView> outputs,
               const RunOptions& options) const;
  void Enqueue(Feeds feeds, std::span<const MutableTensorView> outputs,
               const RunOptions& options) const;
  void Flush() const;
  PlanSummary Summarize(const DimBindings& dims) const;

  // The steps of a run, for one that is prepared. SetState needs the store's lock.
  GivenInputs Match(Feeds feeds, std::span<const MutableTensorView> outputs) const;
  Plan PlanFor(const GivenInputs& inputs, std::span<const MutableTensorView> outputs) const;
  void SetState(Workspace& workspace, StateStore& store) const;
  const State& state() const { return state_; }
  bool is_on_gpu() const { return gpu_ != nullptr; }

 private:
  void PlanAhead();
  Plan PlanWithinLimits(const DimBindings& bindings, const Boundary& boundary) const;
  const State& StateFor(const RunOptions& options) const {
    return options.state == nullptr ? state_ : *options.state;
  }
  void RunOnCpu(const GivenInputs& inputs, std::span<const MutableTensorView> outputs,
                const RunOptions& options) const;
  void RunOnState(Workspace& workspace, const State& state) const;

  Source source_;
  Target target_;
  Signature signature_;
  State state_;
  bool checks_finite_;
  std::vector<void*> state_data_;
  mutable std::optional<tbb::task_arena> arena_;
  mutable PlanCache plans_;
  std::unique_ptr<cuda::Queue> gpu_;  // Null on the CPU.
};

void SetArrays(Workspace& workspace, const GivenInputs& inputs,
               std::span<const MutableTensorView> outputs);

}  // namespace pullback::internal
