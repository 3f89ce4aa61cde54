#include "cpu/executor/callouts.h"

#include <cstring>

#include "cpu/executor/executor.h"
#include "cpu/executor/share_tasks.h"
#include "graph/control_flow.h"
#include "ops/linalg/dense/kernel.h"

namespace pullback::internal {
namespace {

class CalloutRun {
 public:
  CalloutRun(const Callout& callout, const Tile& tile) : callout_(callout), tile_(tile) {}

  void HostKernel(int64_t rows) const {
    const std::optional<Factorization>& factorization = callout_.factorization;
    const bool in_parts =
        callout_.op->kernel_takes_rows && !(factorization && factorization->takes_threads);
    const auto view = [&](const Type& type, void* data) {
      Extents shape = ToExtents(type.shape);
      if (in_parts) shape[0] = rows;
      return MutableTensorView(type.dtype, data, shape, RowMajorStrides(shape));
    };
    absl::InlinedVector<TensorView, 16> operands;
    absl::InlinedVector<MutableTensorView, 8> results;
    for (const Type& type : callout_.operands) {
      operands.push_back(view(type, Operand(operands.size())));
    }
    for (const Type& type : callout_.results) results.push_back(view(type, Result(results.size())));
    if (!factorization) return callout_.op->kernel(callout_.attributes, operands, results);
    const auto share = [&](int64_t tasks, absl::FunctionRef<void(int64_t)> run) {
      ShareInnerTasks(tile_.workspace, tasks, run);
    };
    const dense::Threads threads = share;
    dense::Kernel::Of(*callout_.op)
        ->Run(dense::Machine(*factorization->routines, in_parts ? nullptr : &threads),
              tile_.Locate(factorization->working, 0), callout_.attributes, operands, results);
  }

  void Cond() const {
    Workspace& branch = Subplan(*Operand(0) != std::byte{0} ? 0 : 1);
    branch.key = tile_.workspace.key;
    for (size_t i = 1; i < callout_.operands.size(); ++i) branch.SetInput(i - 1, Operand(i));
    for (size_t i = 0; i < callout_.results.size(); ++i) branch.SetOutput(i, Result(i));
    CopyTables();
    for (const auto [operand, result] : callout_.overwrites) {
      branch.SetInput(operand - 1, Result(result));
    }
    Execute(branch);
  }

  void Scan() const {
    const ScanForm scan(callout_.attributes);
    CopyTables();
    if (const Plan& plan = *callout_.subplans[0]; plan.rows_apart) {
      ShareTasks(std::span(plan.stages).last(1), *Nested().subplans[0],
                 [&](const Stage&, int64_t task, int lane) {
                   RunSteps(scan, Subplan(lane),
                            [task](Workspace& body) { ExecuteRows(body, task); });
                 });
    } else {
      RunSteps(scan, Subplan(0), Execute);
    }
    FinishCarries(scan.length.size());
  }

  void While() const {
    const WhileForm loop(callout_.attributes);
    Workspace& condition = Subplan(0);
    Workspace& body = Subplan(1);
    PassOperands(condition);
    PassOperands(body);
    CopyTables();
    bool proceed = false;
    condition.SetOutput(0, &proceed);
    for (int64_t i = 0;; ++i) {
      for (size_t k = 0; k < CarryCount(); ++k) condition.SetInput(k, Carry(k, i));
      if (condition.plan.draws || body.plan.draws) {
        condition.key = body.key = KeyStep::OfIteration(i).From(tile_.workspace.key);
      }
      Execute(condition);
      if (!proceed) return FinishCarries(i);
      loop.RequireWithinBound(i);
      BeginIteration(body, i);
      Execute(body);
    }
  }

 private:
  std::byte* Result(size_t i) const { return tile_.Locate(callout_.addresses[i], tile_.row); }
  std::byte* Operand(size_t i) const { return Result(callout_.results.size() + i); }
  Workspace::Nested& Nested() const { return tile_.workspace.nested[callout_.index]; }
  Workspace& Subplan(size_t i) const {
    Workspace& subplan = *Nested().subplans[i];
    subplan.profiler = tile_.workspace.profiler;
    subplan.stop = tile_.workspace.stop;
    return subplan;
  }
  size_t CarryCount() const { return Nested().spare_carries.size(); }

  void CopyTables() const {
    for (const auto [operand, result] : callout_.overwrites) {
      if (Operand(operand) != Result(result)) {
        std::memcpy(Result(result), Operand(operand), callout_.bytes[result]);
      }
    }
  }

  // Where a carry lies after some iterations: it goes back and forth between two places, unless it
  // is changed in place.
  void* Carry(size_t k, int64_t iterations) const {
    const Workspace::Nested::Spare& spare = Nested().spare_carries[k];
    if (spare.bytes == 0) return Result(k);
    if (iterations == 0) return Operand(k);
    return iterations % 2 == 0 ? Result(k) : spare.data;
  }

  void PassOperands(Workspace& subplan) const {
    for (size_t i = 0; i < callout_.operands.size(); ++i) subplan.SetInput(i, Operand(i));
  }

  void RunSteps(const ScanForm& scan, Workspace& body, const auto& execute) const {
    const int64_t length = scan.length.size();
    PassOperands(body);
    const size_t results = callout_.results.size();
    for (int64_t i = 0; i < length; ++i) {
      const int64_t position = scan.reverse ? length - 1 - i : i;
      for (size_t k = scan.carries; k < scan.carries + scan.sequences; ++k) {
        body.SetInput(k, Operand(k) + position * callout_.bytes[results + k]);
      }
      for (size_t k = scan.carries; k < results; ++k) {
        body.SetOutput(k, Result(k) + position * callout_.bytes[k]);
      }
      if (body.plan.draws) body.key = scan.StepAt(position).From(tile_.workspace.key);
      BeginIteration(body, i);
      execute(body);
    }
  }

  void BeginIteration(Workspace& body, int64_t done) const {
    RequireNotStopped(*body.stop);
    for (size_t k = 0; k < CarryCount(); ++k) {
      body.SetInput(k, Carry(k, done));
      body.SetOutput(k, Carry(k, done + 1));
    }
  }

  void FinishCarries(int64_t iterations) const {
    for (size_t k = 0; k < CarryCount(); ++k) {
      const int64_t bytes = callout_.bytes[k];
      if (bytes > 0 && Carry(k, iterations) != Result(k)) {
        std::memcpy(Result(k), Carry(k, iterations), bytes);
      }
    }
  }

  const Callout& callout_;
  const Tile& tile_;
};

}  // namespace

void RunCallout(const Instruction& instruction, const Tile& tile) {
  const CalloutRun run(*instruction.callout, tile);
  try {
    switch (instruction.callout->op->primitive) {
      case Primitive::kScan: return run.Scan();
      case Primitive::kCond: return run.Cond();
      case Primitive::kWhile: return run.While();
      default: return run.HostKernel(tile.rows * instruction.iterations_per_row);
    }
  } catch (Error& error) {
    if (error.place.empty()) error.place = instruction.origin->ToString();
    throw;
  }
}

}  // namespace pullback::internal
