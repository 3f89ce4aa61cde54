// Moving nodes between graphs and closed functions.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/builder.h"

namespace pullback::internal {

// The nodes that `results` need, as a function whose arguments stand in for `cuts`.
Function ExtractFunction(const Builder& builder, std::span<const Value> results,
                         std::span<const Value> cuts = {});

// The nodes that `results` need. It empties the builder, whose first nodes are the arguments.
Function TakeFunction(Builder& builder, int argument_count, std::span<const Value> results);

// Drops the nodes that the results do not need. Arguments stay.
void RemoveDeadNodes(Function& function);

// A subgraph, and the outer values that it uses. Those are its last arguments.
struct Closure {
  FunctionPtr function;
  Values captures;
};

// Runs `body` on new arguments of the given types, and moves the nodes that it adds to a subgraph.
// Inputs, parameters and variables that it declares stay outside and are captured.
Closure Trace(Builder& builder, const std::vector<Type>& argument_types,
              absl::FunctionRef<Values(const Values&)> body);

// Adds one node's counterpart, given the counterparts of its operands.
using NodeRewriter = absl::FunctionRef<Values(const Node&, const Values& operands)>;

// Adds the nodes of `function` to `builder`, and returns the counterparts of its results.
Values Replay(Builder& builder, const Function& function, const Values& arguments);
Values Replay(Builder& builder, const Function& function, const Values& arguments,
              NodeRewriter rewrite);

// A new function of the counterparts that `rewrite` adds for each node, the arguments included.
Function Rewrite(const Function& function, std::shared_ptr<const OpRegistry> ops,
                 absl::FunctionRef<Values(Builder&, const Node&, const Values& operands)> rewrite);

// `attributes` with `change` applied to each subgraph among them.
Attributes MapSubgraphs(Attributes attributes, absl::FunctionRef<Function(const Function&)> change);

// These two do not look inside subgraphs. BindDims refuses a name that stays unbound.
Attributes MapDims(Attributes attributes, absl::FunctionRef<Dim(const Dim&)> change);
Attributes BindDims(Attributes attributes, const DimBindings& bindings);

// Refuses a binding under which dimensions that the node needs to be equal are not.
void RequireEqualities(const Node& node, const DimBindings& bindings);

// For each node, how many operands and results refer to it.
std::vector<int> CountUses(const Function& function);

// Whether `test` holds for a node of the function or of its subgraphs.
bool AnyNode(const Function& function, absl::FunctionRef<bool(const Node&)> test);
// Likewise for one node and its subgraphs.
bool HoldsWithin(const Node& node, absl::FunctionRef<bool(const Node&)> test);

}  // namespace pullback::internal
