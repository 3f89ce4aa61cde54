#pragma once

#include <cstdint>

namespace pullback::internal {

// What an op declares about itself, beyond its primitive, for the passes and rules that meet it.
enum class Trait : uint8_t {
  // Its result.
  kCopies,      // Is its operand.
  kRearranges,  // Only repeats, picks or reorders the elements of its operand.
  kHoldsFixed,  // Is its operand, which no derivative goes through.
  kFreezes,     // Is its operand, a variable that stands for a parameter.
  kAllZeros,
  kAllOnes,
  kMakesNoZeros,  // Is not taken for a mask unless an operand has zeros.
  kNegates,       // Is the opposite of its bools.
  kMaskOfFactor,  // Is true where its operand is not 0, and moves with it.

  // State and draws.
  kStoresUpdates,  // Its operands after the first are pairs of a target and its new value.
  kKeyOfStream,
  kHasBackprop,  // The op of its name with "Grad" after it repeats its draws on a cotangent.
  kDropsElements,
  kPrints,  // Is neither folded nor repeated, and keeps its order among those that print.
  kSends,   // Hands its operand to another thread. It is not folded, and runs as early as it can.

  // How it makes or passes on a sum of squares, whose root is a norm.
  kSquares,
  kSumsSquares,
  kLossOfSquares,  // Its optional operands are weights.
  kProduct,
  kDot,           // Sums the products of its operands' elements.
  kDotOfVectors,  // Likewise, where its result is a scalar.
  kScalesFirst,   // Sums or scales its first operand, by the others.
  kKeepsSign,     // Is not negative unless an operand is.

  // For a linear op, which elements reach which.
  kHides,
  kScalesEach,
  kPlacesSlice,  // The transpose of Narrow.
  kConvolves,
  kRecursAlongRows,  // Of [outer, steps, inner], along the steps. With one operand, a running sum.
  kMixesColumns,     // Within each column of its last operand's matrices.
  kMixesMatrices,
  kPullsBackAttention,  // From its fourth operand to the queries, keys and values.

  kUpdatesRows,  // Gives its first operand with some rows changed.
  kRanksRows,    // Gives the positions that sort each row of a matrix.
};

}  // namespace pullback::internal
