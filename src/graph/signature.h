#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/type.h"
#include "graph/boundary.h"
#include "pullback/program.h"

namespace pullback::internal {

struct NamedType {
  std::string name;
  Type type;
  // An input that no output needs may still be given, and binds its dimensions.
  bool needed = true;
};

// For each input of the graph, the caller's array or null.
using GivenInputs = absl::InlinedVector<const TensorView*, 16>;

// What a program takes and gives, and the checks of a run's arrays against that. They throw Error.
struct Signature {
  GivenInputs Match(Feeds feeds) const;
  DimBindings Bind(const GivenInputs& given) const;
  void RequireOutputs(const DimBindings& bindings, std::span<const MutableTensorView> given) const;
  Boundary BoundaryFor(const GivenInputs& given,
                       std::span<const MutableTensorView> given_outputs) const;
  Boundary DenseBoundary() const;
  bool HasFixedShapes() const;
  Type OutputType(size_t index, const DimBindings& bindings) const;

  std::vector<NamedType> inputs;
  std::vector<Type> outputs;
  std::vector<NamedType> state;
  std::vector<int> updated;  // Indices into `state`.
};

// The inputs that a graph declares, none of them marked as needed.
Signature SignatureOfInputs(const Graph& graph);

}  // namespace pullback::internal
