#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/type.h"
#include "graph/attributes.h"
#include "pullback/value.h"

namespace pullback::internal {

struct OpDef;

// What the user wrote that led to a node. Expansions and derivatives inherit it.
struct Origin {
  std::string source;  // "model.cc:41", or the path of a graph file.
  std::string op;
  std::string label;  // The node's name, or else its scope.
  bool derivative = false;

  // For example `model.cc:41: MatMul "encoder/proj"`.
  std::string ToString() const;
};
using OriginPtr = std::shared_ptr<const Origin>;

// Two dimensions whose equality can only be checked once their names are bound.
struct Equality {
  Dim a;
  Dim b;
};

using Types = absl::InlinedVector<Type, 1>;
using ValueIds = absl::InlinedVector<ValueId, 3>;

// One application of an op. Its operands always come before it, so a list of nodes is in
// topological order.
struct Node {
  const OpDef* op = nullptr;
  ValueIds operands;
  Attributes attributes;
  Types types;  // One for each result.
  std::vector<Equality> equalities;
  OriginPtr origin;
  // A body is traced in the graph around it and then copied out. This marks what is left behind.
  bool retired = false;
  // Computed from real literals alone, and so float32 only for want of a dtype. An untyped constant
  // keeps its literal as written.
  bool untyped = false;
  double literal = 0;
};

// A closed list of nodes: a subgraph, or a program on its way through the compiler.
struct Function {
  std::vector<Node> nodes;  // A subgraph's arguments come first.
  int argument_count = 0;
  std::vector<ValueId> results;

  const Type& TypeOf(ValueId id) const { return nodes[id.node].types[id.result]; }
};

// Which nodes from `first` on the roots depend on, indexed from `first`.
template <typename Nodes>
std::vector<bool> FindLive(const Nodes& nodes, std::span<const ValueId> roots, int first = 0) {
  std::vector<bool> live(nodes.size() - first);
  const auto mark = [&](std::span<const ValueId> ids) {
    for (const ValueId id : ids) {
      if (id.node >= first) live[id.node - first] = true;
    }
  };
  mark(roots);
  for (size_t i = live.size(); i-- > 0;) {
    if (live[i]) mark(nodes[first + i].operands);
  }
  return live;
}

}  // namespace pullback::internal
