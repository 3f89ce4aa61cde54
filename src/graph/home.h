// Where a back end finds a function's leaves and puts its results.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pullback::internal {

struct Boundary;
struct Node;

enum class Home : uint8_t {
  kArena,
  kScratch,
  kRegisters,
  kKey,
  kInput,
  kOutput,
  kState,
  kConstant
};

struct Residence {
  Home home;
  int index = 0;  // Among the inputs, outputs or state tensors.
};

// `position` is the leaf's among its function's nodes.
Residence ResidenceOfLeaf(const Node& leaf, size_t position, const Boundary& boundary);
Residence ResidenceOfResult(size_t result, const Boundary& boundary);

}  // namespace pullback::internal
