// Which elements of a small array share a vector.
#pragma once

#include <span>

#include "codegen/code_builder.h"

namespace pullback::internal::codegen {

// One way to use lanes throughout a function. No rule finds the best, so a few are tried.
struct Packing {
  // An axis of this size, such as that of a Jacobian's directions, always goes across the lanes.
  int64_t size = 0;
  // Whether other arrays go the way that costs least to get their operands. If not they stay
  // scalars, of which more fold away, and so does everything outside a derivative.
  bool elsewhere = true;
  bool prefers_last = false;  // Among several such axes.
};

// Lines through an array in row-major order, each of which is cut into vectors.
struct Lines {
  int64_t length = 1;
  int64_t step = 1;
};

// An operation whose every result is made from `terms` elements of each operand.
struct Spread {
  struct Operand {
    Exprs elements;    // The terms of the first result, then of the second, and so on.
    double share = 1;  // Below 1 if elements recur, and so need to be moved only once.
  };

  Extents shape;
  int64_t terms = 1;
  absl::InlinedVector<Operand, 3> operands;
  double cost = 1;                         // Of one term, in additions.
  Primitive reduction = Primitive::kNone;  // That combines the results of runs of terms.
};

class Packer {
 public:
  Packer(CodeBuilder& builder, const Packing& packing) : builder_(builder), packing_(packing) {}

  // `formula` gets the terms of each operand, as scalars or as vectors.
  using Formula = absl::FunctionRef<Expr(std::span<const Exprs> terms)>;
  Exprs Compute(const Node& node, const Spread& spread, Formula formula);

  Exprs Load(const Place& place, DType dtype, const Extents& shape, const Extents& strides,
             bool pinned = false);
  // Densely.
  void Store(const Place& place, const Extents& shape, const Exprs& elements);
  // The axis that has to be last in memory for the array's vectors to be stored as they are.
  std::optional<size_t> AxisOfLanes(const Extents& shape) const;

  // An array as the carries of a block, and back. Both append to their last argument.
  void ToCarries(const Extents& shape, const Exprs& elements, Exprs& carries);
  void FromCarries(const Extents& shape, std::span<const Expr>& carries, Exprs& elements);

 private:
  int lanes() const {
    return packing_.elsewhere || packing_.size > 0 ? builder_.dialect().lanes : 1;
  }
  std::vector<Lines> PreferredLines(const Extents& shape) const;
  Lines LinesOfCarry(const Extents& shape) const;
  double CostAcrossResults(const Spread& spread, Lines lines) const;
  double CostAcrossTerms(const Spread& spread) const;
  Lines Cheapest(const Spread& spread, std::span<const Lines> candidates) const;
  Exprs AcrossResults(const Spread& spread, Lines lines, Formula formula);
  Exprs AcrossTerms(const Spread& spread, Formula formula);

  CodeBuilder& builder_;
  Packing packing_;
};

}  // namespace pullback::internal::codegen
