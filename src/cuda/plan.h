#pragma once

// What is issued to a GPU for one set of shapes. A plan is immutable.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "cuda/lowerings.h"
#include "graph/boundary.h"
#include "passes/optimize.h"
#include "pullback/program.h"

namespace pullback::internal::cuda {

// Every allocation starts on such a boundary, and cuBLAS is faster on arrays that do.
inline constexpr int64_t kAlignment = 256;
constexpr int64_t Aligned(int64_t bytes) { return RoundUp(bytes, kAlignment); }

struct Address {
  Home home = Home::kArena;
  int index = 0;
  int64_t offset = 0;  // In bytes.
};

struct Launch {
  size_t kernel;
  int64_t blocks;
  size_t first_failure;  // In the plan's list.
  std::vector<std::variant<Address, uint64_t>> arguments;
};

struct Product {
  DType operand_dtype;
  DType dtype;
  int64_t batch;
  int64_t rows;
  int64_t inner;
  int64_t columns;
  // Left, right and result. The last is by rows.
  std::array<MatrixLayout, 3> layouts;
  std::array<Address, 3> addresses;
  bool accumulates;  // Whether it adds to the result.
};

struct Routine;

// Control flow, or a node that runs on the host. Its arrays are dense.
struct Callout {
  Node node;
  std::vector<Type> operand_types = {};
  std::vector<Address> operands = {};
  std::vector<Address> results = {};
  std::vector<Routine> subroutines;         // In the order of the op's attributes.
  std::vector<Address> spare_carries = {};  // A body cannot write the carries that it reads.
  Address key = {};
  std::optional<size_t> key_kernel = {};  // Of a loop that draws.
  Address proceed = {};                   // The result of a While's condition.
  Address arena = {};                     // Of whichever subroutine is running.
};

struct Step {
  std::variant<Launch, Product, Callout> work;
  size_t group;  // Its first in the summary.
};

// The program, or one of its subgraphs.
struct Routine {
  std::vector<Step> steps;
  PlanSummary summary;
  bool draws = false;
  bool waits = false;    // Whether the host must see a result before it can issue the rest.
  int64_t launches = 0;  // Unless it waits.
};

struct Plan {
  struct Constant {
    int64_t offset;
    TensorPtr value;
  };

  Routine main;
  std::vector<std::string> kernels;  // Their definitions, which are distinct.
  bool multiplies = false;
  std::vector<Constant> constants;
  int64_t constant_bytes = 0;
  std::vector<Error> failures;  // By the numbers that kernels report.
};

// The compiler for a GPU. It needs none to be there. Throws Error.
Plan MakePlan(const Source& source, const DimBindings& bindings, const Boundary& boundary,
              const PlanOptions& options);

}  // namespace pullback::internal::cuda
