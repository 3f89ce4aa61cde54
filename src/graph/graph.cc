#include "pullback/graph.h"

#include <algorithm>

#include "base/error.h"
#include "graph/apply.h"
#include "graph/stateful.h"

namespace pullback {
namespace {

using internal::Build;
using internal::Builder;
using internal::Primitive;
using internal::Site;

std::string FullName(const Builder& builder, std::string_view name) {
  internal::Require(!name.empty(), "a name cannot be empty");
  return builder.Scoped(name);
}

Value Stateful(Builder& builder, const Site& site, const internal::Type& type,
               const Initializer& initializer) {
  return Build(&builder, site, 1, [&](Builder&) {
    return AddStateful(builder, site.op, FullName(builder, site.name), type, initializer);
  })[0];
}

Value Stateful(Builder& builder, const Site& site, const TensorView& initial) {
  return Build(&builder, site, 1, [&](Builder&) {
    internal::RequireOk(initial.Validate());
    return AddStateful(builder, site.op, FullName(builder, site.name), internal::TypeOf(initial),
                       [&] { return Tensor(initial); });
  })[0];
}

std::vector<NamedValue> LeavesOf(Builder& builder, Primitive kind) {
  std::vector<NamedValue> leaves;
  for (int i = 0; i < builder.node_count(); ++i) {
    const internal::Node& node = builder.nodes()[i];
    if (node.op->primitive == kind) leaves.push_back({LeafName(node), {&builder, {i}}});
  }
  return leaves;
}

std::shared_ptr<Builder> LeftBehindBy(const Builder& moved) {
  auto empty = std::make_shared<Builder>(State(), moved.ops());
  empty->RecordError(absl::FailedPreconditionError("the graph has been moved from"));
  return empty;
}

}  // namespace

Graph::Graph(State state, std::shared_ptr<const OpRegistry> ops, const Limits& limits)
    : builder_(std::make_shared<Builder>(std::move(state), std::move(ops), limits)) {}
Graph::Graph(Graph&& other) noexcept
    : builder_(std::exchange(other.builder_, LeftBehindBy(*other.builder_))) {}
Graph& Graph::operator=(Graph&& other) noexcept {
  builder_ = std::exchange(other.builder_, LeftBehindBy(*other.builder_));
  return *this;
}
Graph::~Graph() = default;

Value Graph::Input(std::string_view name, DType dtype, Shape shape, Where where) {
  return Build(builder_.get(), {"Input", where, name}, 1, [&](Builder& builder) {
    return builder.AddNamedLeaf("Input", FullName(builder, name), {dtype, std::move(shape)});
  })[0];
}

Value Graph::Parameter(std::string_view name, const Shape& shape, Initializer initializer,
                       DType dtype, Where where) {
  return Stateful(*builder_, {"Parameter", where, name}, {dtype, shape}, initializer);
}

Value Graph::Parameter(std::string_view name, const TensorView& initial, Where where) {
  return Stateful(*builder_, {"Parameter", where, name}, initial);
}

Value Graph::Variable(std::string_view name, const Shape& shape, Initializer initializer,
                      DType dtype, Where where) {
  return Stateful(*builder_, {"Variable", where, name}, {dtype, shape}, initializer);
}

Value Graph::Variable(std::string_view name, const TensorView& initial, Where where) {
  return Stateful(*builder_, {"Variable", where, name}, initial);
}

Value Graph::Constant(const TensorView& value, Where where) {
  return Build(builder_.get(), {"Constant", where}, 1, [&](Builder& builder) {
    internal::RequireOk(value.Validate());
    return builder.AddConstant(Tensor(value));
  })[0];
}

void Graph::Output(std::string_view name, Value value, Where where) {
  Build(builder_.get(), {"Output", where, name}, 0, [&](Builder& builder) {
    builder.DeclareOutput(FullName(builder, name), value);
    return Values();
  });
}

absl::StatusOr<Value> Graph::Find(std::string_view name) const {
  if (!status().ok()) return status();
  const auto output = std::ranges::find(builder_->outputs(), name, &NamedValue::name);
  if (output != builder_->outputs().end()) return output->value;
  const auto named = builder_->names().find(name);
  if (named != builder_->names().end()) return Value(builder_.get(), named->second);
  return absl::NotFoundError(internal::Text("the graph has no value named \"", name, "\""));
}

std::vector<NamedValue> Graph::inputs() const { return LeavesOf(*builder_, Primitive::kInput); }
std::vector<NamedValue> Graph::parameters() const {
  return LeavesOf(*builder_, Primitive::kParameter);
}
std::vector<NamedValue> Graph::variables() const {
  return LeavesOf(*builder_, Primitive::kVariable);
}
std::vector<NamedValue> Graph::outputs() const { return builder_->outputs(); }

std::vector<NamedValue> Graph::named_values() const {
  std::vector<NamedValue> named;
  for (const auto& [name, id] : builder_->names()) {
    const internal::Node& node = builder_->nodes()[id.node];
    const Primitive primitive = node.op->primitive;
    if (!node.retired && primitive != Primitive::kInput && !IsStateful(primitive)) {
      named.push_back({name, {builder_.get(), id}});
    }
  }
  std::ranges::stable_sort(named, {}, [](const NamedValue& one) { return one.value.id().node; });
  return named;
}

std::map<std::string, int64_t> Graph::CountOps() const {
  std::map<std::string, int64_t> counts;
  for (const internal::Node& node : builder_->nodes()) {
    if (!node.retired) ++counts[node.op->name];
  }
  return counts;
}

const absl::Status& Graph::status() const { return builder_->status(); }
State Graph::state() const { return builder_->state(); }

NameScope::NameScope(Builder& builder, std::string_view name)
    : builder_(builder), outer_(std::exchange(builder.context.scope, builder.Scoped(name))) {}
NameScope::~NameScope() { builder_.context.scope = std::move(outer_); }

InferenceScope::InferenceScope(Graph& graph)
    : builder_(graph.builder()), outer_(std::exchange(builder_.context.inference, true)) {}
InferenceScope::~InferenceScope() { builder_.context.inference = outer_; }

}  // namespace pullback
