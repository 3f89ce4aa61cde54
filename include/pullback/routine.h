// A program that is called like a C function. pullback.h leaves this header out.
#pragma once

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "pullback/program.h"

namespace pullback {

namespace internal {
class DenseRun;
}  // namespace internal

// A program of fixed shapes that takes new addresses in each call. It is cheap to copy, and may be
// called from many threads at once. If the whole program is one piece of machine code and uses no
// state, a call works on the caller's stack, of which it takes 64 kB, and never allocates or locks.
// Any other goes through Program::RunInto.
class Routine {
 public:
  explicit Routine(std::shared_ptr<const internal::DenseRun> run) : run_(std::move(run)) {}

  // One address for each of the graph's inputs, in order, and for each output. The arrays are dense
  // and row-major, which nothing can check, and an output may overlap no other array.
  absl::Status Run(absl::Span<const void* const> inputs, absl::Span<void* const> outputs) const;

 private:
  std::shared_ptr<const internal::DenseRun> run_;
};

// As Compile. No input or output may have a named dimension.
absl::StatusOr<Routine> CompileRoutine(const Graph& graph, const Values& outputs,
                                       const CompileOptions& options = {});

}  // namespace pullback
