#pragma once

#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/limits.h"
#include "graph/op_def.h"
#include "pullback/graph.h"

namespace pullback::internal {

// Gives a variable another value until the end of the scope.
template <typename T>
class Override {
 public:
  Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

// The nodes of a graph, and the one way to add to them. Its methods throw Error.
class Builder : public std::enable_shared_from_this<Builder> {
 public:
  // What a new node takes from the place where it is added.
  struct Context {
    OriginPtr origin;  // Null between the user's calls.
    std::string scope;
    bool inference = false;
    bool inline_composites = false;
    bool for_the_cpu = false;  // Whether expansions may use the primitives that only it has.
  };

  Builder(State state, std::shared_ptr<const OpRegistry> ops, const Limits& limits = kNoLimits)
      : limits(limits), state_(std::move(state)), ops_(std::move(ops)) {}

  // Validates the node, infers its types and returns its results.
  Values Add(const OpDef& op, std::span<const Value> operands, const Attributes& attributes);
  Value Add(std::string_view op, const Values& operands, const Attributes& attributes = {});
  Value AddConstant(Tensor tensor);
  // Adds an Input, a Parameter or a Variable under its full name.
  Value AddNamedLeaf(std::string_view op, const std::string& name, const Type& type);
  // A stand-in for a value that a subgraph or a derivative rule is traced on.
  Value AddArgument(const Type& type);

  // Records a condition of the node that is being added.
  void Assume(Equality equality) { assumed_.push_back(std::move(equality)); }
  // Keeps the random streams below `end` from being given to new nodes.
  void ReserveStreams(int64_t end) { next_stream_ = std::max(next_stream_, end); }
  int64_t stream_count() const { return next_stream_; }

  // Drops the nodes from `first` on that `kept` does not need, and renumbers `kept`.
  void Compact(int first, Values& kept);
  std::deque<Node> TakeNodes() { return std::exchange(nodes_, {}); }
  void Retire(int node) { nodes_[node].retired = true; }
  void MarkUntyped(Value value, double literal = 0) {
    nodes_[value.id().node].untyped = true;
    nodes_[value.id().node].literal = literal;
  }

  // Refuses a value that is empty, foreign or out of its body.
  void RequireOwn(Value value) const;

  const std::deque<Node>& nodes() const { return nodes_; }
  int node_count() const { return static_cast<int>(nodes_.size()); }
  Values ValuesOf(std::span<const ValueId> ids);
  Values ResultsOf(int node);

  std::string Scoped(std::string_view name) const;
  void Name(const std::string& name, Value value);
  void DeclareOutput(const std::string& name, Value value);
  const std::map<std::string, ValueId, std::less<>>& names() const { return names_; }
  const std::vector<NamedValue>& outputs() const { return outputs_; }

  const State& state() const { return state_; }
  const std::shared_ptr<const OpRegistry>& ops() const { return ops_; }
  const absl::Status& status() const { return status_; }
  // Keeps only the first error.
  void RecordError(const absl::Status& error) { status_.Update(error); }

  Context context;
  Limits limits;

 private:
  Types InferTypes(const Call& call);

  State state_;
  std::shared_ptr<const OpRegistry> ops_;
  std::deque<Node> nodes_;  // A deque, so that the shapes which values hand out stay in place.
  std::map<std::string, ValueId, std::less<>> names_;
  std::vector<NamedValue> outputs_;
  std::vector<Equality> assumed_;
  int64_t next_stream_ = 0;
  absl::Status status_;
};

inline const Node& NodeOf(Value value) { return value.builder()->nodes()[value.id().node]; }
inline Type TypeOf(Value value) { return {value.dtype(), value.shape()}; }

std::vector<ValueId> IdsOf(std::span<const Value> values);

// Refuses a shape with a negative size, a malformed name, or too many elements.
void RequireValidShape(const Shape& shape);

}  // namespace pullback::internal
