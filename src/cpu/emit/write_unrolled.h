#pragma once

#include <span>

#include "cpu/plan.h"

namespace pullback::internal::emit {

struct Unrolled {
  codegen::Code code;
  std::optional<codegen::Code> careful;  // If the first is hopeful.
  int64_t local_bytes = 0;
};

// The code of a function of small arrays, in the cheapest packing of those tried. `addresses` are
// those of its results and then of its arguments, and `keep` gives a constant one.
Unrolled WriteUnrolled(const Function& function, const InstructionSet& set,
                       std::span<const Address> addresses,
                       absl::FunctionRef<Address(const TensorPtr&)> keep);

}  // namespace pullback::internal::emit
