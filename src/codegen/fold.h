#pragma once

#include <array>
#include <cstdint>

#include "codegen/code.h"

namespace pullback::internal::codegen {

// One lane of a lanewise statement, from the bits of its operands. `given` is their dtype,
// conditions aside. An integer division by 0 gives 0.
uint64_t Fold(const Statement& statement, DType given, const std::array<uint64_t, 4>& operands);

}  // namespace pullback::internal::codegen
