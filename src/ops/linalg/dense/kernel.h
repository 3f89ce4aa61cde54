#pragma once

#include "graph/op_def.h"
#include "ops/linalg/dense/machine.h"

namespace pullback::internal::dense {

// One item of a batch. A vector is a matrix of one row, and a scalar one of one element.
struct Job {
  const Attributes& attributes;
  const Machine& machine;
  Space& space;
  std::span<const Matrix> operands;
  std::span<const Matrix> results;
};

// First takes all its memory, and stops there if the space only counts. False means that the
// item cannot be factorized, and its results become NaN.
using Algorithm = bool (*)(const Job&);

// A HostKernel over arrays [batch, ...] of either float dtype. The CPU gives it planned memory,
// vector routines and threads, and for any other caller it allocates.
class Kernel {
 public:
  explicit Kernel(Algorithm algorithm) : algorithm_(algorithm) {}
  // Null if the op has another kind of kernel.
  static const Kernel* Of(const OpDef& op) { return op.kernel.target<Kernel>(); }

  // The same for a batch of any size.
  int64_t WorkingBytes(const Attributes& attributes, std::span<const Type> operands,
                       std::span<const Type> results) const;
  void Run(const Machine& machine, std::byte* working, const Attributes& attributes,
           std::span<const TensorView> operands, std::span<const MutableTensorView> results) const;

  void operator()(const Attributes& attributes, std::span<const TensorView> operands,
                  std::span<const MutableTensorView> results) const;

 private:
  Algorithm algorithm_;
};

}  // namespace pullback::internal::dense
