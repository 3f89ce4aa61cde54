// Primitives as scalar code. Small arrays go to the Unroller, and the others become loops.
#pragma once

#include "codegen/c/formula.h"
#include "codegen/unroller.h"

namespace pullback::internal::codegen::c99 {

// Where a function's code finds its leaves and leaves its results.
struct Ports {
  struct Generator {
    BufferPtr seed;
    BufferPtr step;
  };

  std::map<std::string, BufferPtr> inputs;
  std::map<std::string, BufferPtr> state;
  std::vector<BufferPtr> results;
  std::optional<Generator> generator;  // If the function draws.
  Generator next_generator;
};

enum class Style : uint8_t {
  kHopeful,  // See assumptions.h.
  kCareful,
  kCompact,  // Careful, with loops wherever they are shorter.
};

Code Lower(const Function& function, const Ports& ports, Style style, Storage& storage);

}  // namespace pullback::internal::codegen::c99
