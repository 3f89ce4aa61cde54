#pragma once

#include <memory>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "pullback/initializers.h"
#include "pullback/limits.h"
#include "pullback/state.h"
#include "pullback/tensor.h"
#include "pullback/value.h"

namespace pullback {

class OpRegistry;

// Every op that the library defines.
std::shared_ptr<const OpRegistry> StandardOps();

struct NamedValue {
  std::string name;
  Value value;
};

// A pure computation under construction. Each op checks shapes and dtypes as it is added. The graph
// keeps the first error, with the source line that caused it, and ignores what follows; Compile and
// Save return that error. Build a graph from one thread at a time.
class Graph {
 public:
  using Where = std::source_location;

  // Graphs on one state share the parameters that have the same name. The limits hold for the
  // graph's programs too.
  explicit Graph(State state = State(), std::shared_ptr<const OpRegistry> ops = StandardOps(),
                 const Limits& limits = {});
  // The values go with the graph. What is left behind is empty, and its status is an error.
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&& other) noexcept;
  ~Graph();

  // An array that each run supplies.
  Value Input(std::string_view name, DType dtype, Shape shape, Where where = Where::current());

  // A trainable array in the state. One that the state already holds keeps its value.
  Value Parameter(std::string_view name, const Shape& shape, Initializer initializer,
                  DType dtype = kFloat32, Where where = Where::current());
  Value Parameter(std::string_view name, const TensorView& initial, Where where = Where::current());

  // Like Parameter, but left alone by optimizers: a counter or a running statistic.
  Value Variable(std::string_view name, const Shape& shape, Initializer initializer,
                 DType dtype = kFloat32, Where where = Where::current());
  Value Variable(std::string_view name, const TensorView& initial, Where where = Where::current());

  // A copy of `value`, stored in the graph.
  Value Constant(const TensorView& value, Where where = Where::current());
  // An array with `fill` in every element.
  Value Full(const Shape& shape, double fill, DType dtype = kFloat32,
             Where where = Where::current());
  // 0, 1, ..., size - 1.
  Value Iota(const Dim& size, DType dtype = kInt64, Where where = Where::current());
  // start, start + step, ..., up to but not including stop.
  Value Range(double start, double stop, double step = 1, DType dtype = kFloat32,
              Where where = Where::current());
  // The identity matrix.
  Value Eye(const Dim& size, DType dtype = kFloat32, Where where = Where::current());
  // The size of a dimension, as a scalar.
  Value DimValue(const Dim& dim, DType dtype = kInt64, Where where = Where::current());
  // A bool scalar that is true in a training program.
  Value IsTraining(Where where = Where::current());

  // Names `value` within the current scope, for Find and for the saved file, and returns it.
  Value Name(std::string_view name, Value value, Where where = Where::current());
  // Declares a result that is saved with the graph and that CompileOutputs computes.
  void Output(std::string_view name, Value value, Where where = Where::current());

  // The output, input, parameter, variable or named value with this full name.
  absl::StatusOr<Value> Find(std::string_view name) const;
  std::vector<NamedValue> inputs() const;
  std::vector<NamedValue> parameters() const;
  std::vector<NamedValue> variables() const;
  std::vector<NamedValue> outputs() const;
  // Everything else that Find knows, in the order in which it is computed.
  std::vector<NamedValue> named_values() const;
  // The parameters that any of the patterns match. A pattern matches whole parts of a name, between
  // its dots and slashes, or if there are none such, the name's start. `*` stands for any text. It
  // is an error if a pattern matches nothing.
  absl::StatusOr<Values> ParametersMatching(const std::vector<std::string>& patterns) const;
  // How many nodes apply each op.
  std::map<std::string, int64_t> CountOps() const;

  // The first error in building the graph.
  const absl::Status& status() const;
  State state() const;

  internal::Builder& builder() const { return *builder_; }

 private:
  std::shared_ptr<internal::Builder> builder_;  // Its programs keep it too.
};

// While it lives, names in `graph` get the prefix "name/".
class NameScope {
 public:
  NameScope(Graph& graph, std::string_view name) : NameScope(graph.builder(), name) {}
  NameScope(internal::Builder& builder, std::string_view name);
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;
  ~NameScope();

 private:
  internal::Builder& builder_;
  std::string outer_;
};

// While it lives, ops added to `graph` behave as in inference, even in a training program.
class InferenceScope {
 public:
  explicit InferenceScope(Graph& graph);
  InferenceScope(const InferenceScope&) = delete;
  InferenceScope& operator=(const InferenceScope&) = delete;
  ~InferenceScope();

 private:
  internal::Builder& builder_;
  bool outer_;
};

}  // namespace pullback
