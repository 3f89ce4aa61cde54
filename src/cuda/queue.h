#pragma once

// All that the rest of Pullback sees of the CUDA back end.

#include <memory>

#include "graph/signature.h"
#include "passes/optimize.h"

namespace pullback::internal::cuda {

// A program's runs on a GPU. It is thread-safe, and its methods throw Error.
class Queue {
 public:
  virtual ~Queue() = default;

  // Returns once the inputs are copied. With `flush` it also does what Flush does.
  virtual void Enqueue(const GivenInputs& inputs, std::span<const MutableTensorView> outputs,
                       const State& state, const RunOptions& options, bool flush) = 0;
  // Waits for every run and writes its outputs. A run that fails cancels those after it.
  virtual void Flush() = 0;
  virtual PlanSummary Summarize(const DimBindings& bindings) const = 0;
};

// The source and the signature must outlive it.
std::unique_ptr<Queue> OpenQueue(int ordinal, const Source& source, const Signature& signature,
                                 const CompileOptions& options);

}  // namespace pullback::internal::cuda
