#pragma once

#include <source_location>
#include <string>
#include <vector>

#include "pullback/graph.h"

namespace pullback {

struct CallOptions {
  // By default the callee's parameters and variables are shared, which needs both graphs to be on
  // one state. This copies them into the caller's state instead, under its current scope.
  bool clone_parameters = false;
};

// Adds to `caller` what `callee` computes for the named results. Each argument stands in for the
// callee's input or named value of that name, so a graph can be cut at both ends. The arguments'
// shapes bind the callee's named dimensions, and each call makes random draws of its own.
Values CallGraph(Graph& caller, const Graph& callee, const std::vector<NamedValue>& arguments,
                 const std::vector<std::string>& results, const CallOptions& options = {},
                 std::source_location where = std::source_location::current());

}  // namespace pullback
