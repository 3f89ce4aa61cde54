#pragma once

#include "cpu/loops.h"
#include "cpu/plan.h"

namespace pullback::internal::emit {

// Where an array of one of the nest's operations starts.
using AddressFinder = absl::FunctionRef<Address(const Operation&, size_t array)>;

// The code for one tile of the nest. FindAlikeNests has to compare all that it depends on.
codegen::Code WriteNest(const Loops& loops, const Nest& nest, AddressFinder address_of);

}  // namespace pullback::internal::emit
