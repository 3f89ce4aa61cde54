#pragma once

// A function as the GPU computes it. Lowering makes this form, and the later passes annotate it.

#include <string>
#include <vector>

#include "cuda/domain.h"
#include "cuda/view.h"
#include "graph/home.h"
#include "graph/node.h"

namespace pullback::internal::cuda {

struct Array {
  enum class Kind : uint8_t {
    kLeaf,
    kProduct,        // By cuBLAS.
    kCallout,        // Control flow, or a node that runs on the host. Its elements are its room.
    kCalloutResult,  // These follow their callout.
    // The rest are computed by generated code.
    kLiteral,
    kIota,
    kMap,     // `function` of the operands, which all have its shape.
    kReduce,  // Combines each row of its operand by `function`.
    kConcat,  // Along the middle one of three axes.
    kGather,  // From [batch, count, width], by valid indices that have its own shape.
    kLookup,  // `function` of the position, the dense operands and the parameters.
  };

  int64_t size() const { return ElementCount(shape); }
  int64_t bytes() const { return size() * SizeOf(dtype); }
  bool is_generated() const { return kind >= Kind::kLiteral; }
  // A copy into the state, which is made last, and only if nothing has failed.
  bool is_commit() const { return is_generated() && home == Home::kState; }

  Kind kind;
  DType dtype;
  Extents shape;
  std::vector<View> operands = {};
  std::string function = {};  // Of prelude.cuh.
  Extents parameters = {};
  TensorPtr value = {};      // Of a constant or a literal.
  std::string failure = {};  // What it means when `function` refuses its operands.
  const Node* node = nullptr;
  Home home = Home::kArena;
  int index = 0;  // Among the inputs, outputs or state tensors.

  // Fuse sets these.
  bool inlined = false;  // It is computed inside whatever reads it.
  bool stored = false;
  int stage = 0;
  int group = -1;
  int phase = 0;  // How many reductions of its group lie between it and memory.

  int64_t address = 0;  // In the arena or among the constants.
};

using Arrays = std::vector<Array>;  // In topological order.

// Arrays that one set of blocks computes together. Each has an element for every position of the
// domain, or one for every row.
struct Group {
  int stage = 0;
  Domain domain;
  std::vector<int> members = {};
  int64_t weight = 0;  // Of its code. It needs no more pointers than this.
};

}  // namespace pullback::internal::cuda
