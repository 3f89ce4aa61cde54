// Float32 products that read their weights as they are stored, or round their factors to bfloat16.
#pragma once

#include <optional>
#include <vector>

#include "cpu/lower/loop_builder.h"

namespace pullback::internal {

// A 16-bit tensor of up to this size, such as a bias, is widened once and kept so.
inline constexpr int64_t kMostElementsKeptWide = 16 * kKiB;

// For each node, whether it widens 16-bit floats that only products read. Those can do it
// themselves, so its view is its operand's.
std::vector<bool> FindStoredFactors(const Function& function);

// For each node, whether it is a large product that is only needed transposed, perhaps after some
// elementwise steps, as is the gradient of weights that are stored [outputs, inputs].
std::vector<bool> FindTurnedProducts(const Function& function);
// The transposed product, of the transposed operands, in which those steps need no copy.
View LowerTurnedMatMul(LoopBuilder& builder, const View& left, const View& right);

// Whether the builder's product gains more here, by its right operand alone, than by reading a
// nested left one in place.
bool NeedsLargeMatMul(const LoopBuilder& builder, const View& right);

// Nothing if the plain kernel does as well. One operand may be a stored factor.
std::optional<View> LowerLargeMatMul(LoopBuilder& builder, const View& left, const View& right);

}  // namespace pullback::internal
