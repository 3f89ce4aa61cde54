// What lies behind the C API's pointers, and the guard around each of its functions.
#pragma once

#include <array>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "pullback/c_api.h"
#include "pullback/program.h"

struct PullbackError {
  std::string message;
};

namespace pullback::internal {

// One answer of pullback_graph_list, with all that it points to.
class Listing {
 public:
  explicit Listing(const std::vector<NamedValue>& values);

  std::span<const PullbackArray> arrays() const { return arrays_; }

 private:
  std::deque<std::string> texts_;
  std::deque<std::vector<int64_t>> shapes_;
  std::deque<std::vector<const char*>> dims_;
  std::vector<PullbackArray> arrays_;
};

// For the exception that is being handled.
PullbackError* CurrentError() noexcept;

PullbackError* Guarded(const auto& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return CurrentError();
  }
}

// `what` names the argument in the error.
template <typename T>
T* NotNull(T* pointer, const char* what) {
  Require(pointer != nullptr, "the argument `", what, "` is null");
  return pointer;
}

template <typename T>
std::span<T> SpanOf(T* first, size_t count, const char* what) {
  return {count == 0 ? first : NotNull(first, what), count};
}

// The graph's values of these names.
std::vector<NamedValue> FindEach(const Graph& graph, std::span<const char* const> names);

}  // namespace pullback::internal

struct PullbackGraph {
  pullback::Graph graph;
  // By kind. A list that is out of date stays, since the caller may still point into it.
  std::array<std::deque<pullback::internal::Listing>, 4> listings = {};
};

struct PullbackProgram {
  pullback::Program program;
  std::vector<std::string> input_names;
  std::vector<pullback::Shape> input_shapes;
  std::vector<pullback::Shape> output_shapes;
};
