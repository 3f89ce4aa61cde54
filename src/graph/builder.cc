#include "graph/builder.h"

#include <algorithm>

#include "base/dim_parser.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/saturate.h"

namespace pullback::internal {
namespace {

void RequireArity(const Arity& arity, size_t count) {
  if (std::cmp_greater_equal(count, arity.least) && std::cmp_less_equal(count, arity.most)) return;
  std::string wanted = Text(arity.least);
  if (arity.most != arity.least) {
    wanted += arity.most == Arity::kAny ? " or more" : Text(" to ", arity.most);
  }
  Fail("takes ", wanted, wanted == "1" ? " input" : " inputs", ", not ", count);
}

void RequireValidNames(const Dim& dim) {
  if (dim.is_known()) return;
  for (const std::string& name : dim.Names()) {
    Require(IsDimName(name), "\"", name, "\" is not a dimension name: use letters, digits and ",
            "underscores, and build expressions from Dim values");
  }
}

void RequireValidNames(const Attribute& attribute) {
  if (const auto* dim = std::get_if<Dim>(&attribute)) RequireValidNames(*dim);
  if (const auto* shape = std::get_if<Shape>(&attribute)) {
    for (const Dim& dim : *shape) RequireValidNames(dim);
  }
}

int64_t NestingOf(const Node& node) {
  int64_t deepest = 0;
  for (const auto& [name, attribute] : node.attributes) {
    const auto* subgraph = std::get_if<FunctionPtr>(&attribute);
    if (subgraph == nullptr) continue;
    deepest = std::max<int64_t>(deepest, 1);
    for (const Node& inner : (*subgraph)->nodes) deepest = std::max(deepest, 1 + NestingOf(inner));
  }
  return deepest;
}

void RequireWithinLimits(const Node& node, int64_t nodes_before, const Limits& limits) {
  for (const Type& type : node.types) {
    if (std::ssize(type.shape) > limits.rank) {
      FailAtLimit(Text("its result has rank ", type.shape.size()), "rank", limits.rank);
    }
  }
  if (nodes_before >= limits.nodes) FailAtLimit("there are too many nodes", "nodes", limits.nodes);
  if (limits.nesting < kSaturated && NestingOf(node) > limits.nesting) {
    FailAtLimit("subgraphs nest too deep", "nesting", limits.nesting);
  }
}

}  // namespace

void RequireValidShape(const Shape& shape) {
  int64_t count = 1;
  for (const Dim& dim : shape) {
    if (!dim.is_known()) continue;
    Require(dim.size() >= 0, "the shape ", shape, " has a negative size");
    count = SaturatingMul(count, std::max<int64_t>(dim.size(), 1));
  }
  Require(count <= kMaxElements, "the shape ", shape, " has more than ", kMaxElements, " elements");
}

std::vector<ValueId> IdsOf(std::span<const Value> values) {
  std::vector<ValueId> ids(values.size());
  std::ranges::transform(values, ids.begin(), &Value::id);
  return ids;
}

Values Builder::Add(const OpDef& op, std::span<const Value> operands,
                    const Attributes& attributes) {
  RequireArity(op.arity, operands.size());
  Node node{.op = &op, .attributes = Complete(attributes, op.attributes), .origin = context.origin};
  for (const Value operand : operands) {
    RequireOwn(operand);
    node.operands.push_back(operand.id());
  }
  for (const auto& [name, attribute] : node.attributes) RequireValidNames(attribute);
  if (op.HasAttribute("stream") && !attributes.Has("stream")) {
    node.attributes.Set("stream", next_stream_++);
  }
  if (context.inference && op.HasAttribute("inference")) node.attributes.Set("inference", true);

  const Call call{*this, op, operands, node.attributes};
  if (context.inline_composites && op.primitive == Primitive::kNone) return op.expand(call);
  {
    const Override assumed(assumed_, {});
    node.types = InferTypes(call);
    node.equalities = std::move(assumed_);
  }
  for (const Type& type : node.types) RequireValidShape(type.shape);
  RequireWithinLimits(node, node_count(), limits);
  nodes_.push_back(std::move(node));
  return ResultsOf(node_count() - 1);
}

// A composite op is expanded on trial. Its node keeps the types and conditions of the expansion.
Types Builder::InferTypes(const Call& call) {
  if (call.op.infer) return call.op.infer(call);
  const Override inlining(context.inline_composites, true);
  const int first = node_count();
  Types types;
  for (const Value result : call.op.expand(call)) types.push_back(TypeOf(result));
  for (; node_count() > first; nodes_.pop_back()) {
    std::ranges::move(nodes_.back().equalities, std::back_inserter(assumed_));
  }
  return types;
}

Value Builder::Add(std::string_view op, const Values& operands, const Attributes& attributes) {
  return Add(ops_->At(op), operands, attributes)[0];
}

Value Builder::AddConstant(Tensor tensor) {
  return Add("Constant", {}, {{"value", std::make_shared<const Tensor>(std::move(tensor))}});
}

Value Builder::AddNamedLeaf(std::string_view op, const std::string& name, const Type& type) {
  const Value leaf = Add(op, {}, {{"name", name}, {"dtype", type.dtype}, {"shape", type.shape}});
  Name(name, leaf);
  return leaf;
}

Value Builder::AddArgument(const Type& type) {
  return Add("Argument", {}, {{"dtype", type.dtype}, {"shape", type.shape}});
}

void Builder::Compact(int first, Values& kept) {
  const std::vector<bool> live = FindLive(nodes_, IdsOf(kept), first);
  std::vector<int> new_index(live.size());
  const auto renumber = [&](ValueId id) {
    return id.node < first ? id : ValueId{new_index[id.node - first], id.result};
  };
  int end = first;
  for (int node = first; node < node_count(); ++node) {
    if (!live[node - first]) continue;
    for (ValueId& operand : nodes_[node].operands) operand = renumber(operand);
    if (end != node) nodes_[end] = std::move(nodes_[node]);
    new_index[node - first] = end++;
  }
  nodes_.resize(end);
  for (Value& value : kept) {
    if (value.ok()) value = {this, renumber(value.id())};
  }
}

void Builder::RequireOwn(Value value) const {
  Require(value.builder() != nullptr,
          "a Value is empty, or made of literals alone, which have no graph; use Graph::Constant");
  Require(value.builder() == this, "a Value belongs to another graph");
  Require(value.ok() && !NodeOf(value).retired,
          "a Value is used outside the loop body or branch that made it; return it from there");
}

Values Builder::ValuesOf(std::span<const ValueId> ids) {
  Values values;
  values.reserve(ids.size());
  for (const ValueId id : ids) values.emplace_back(this, id);
  return values;
}

Values Builder::ResultsOf(int node) {
  Values results(nodes_[node].types.size());
  for (int i = 0; Value & result : results) result = {this, {node, i++}};
  return results;
}

std::string Builder::Scoped(std::string_view name) const {
  if (name.empty()) return context.scope;
  return context.scope.empty() ? std::string(name) : Text(context.scope, "/", name);
}

void Builder::Name(const std::string& name, Value value) {
  RequireOwn(value);
  Require(!name.empty(), "a name cannot be empty");
  Require(names_.emplace(name, value.id()).second, "the name \"", name, "\" is already taken");
}

void Builder::DeclareOutput(const std::string& name, Value value) {
  RequireOwn(value);
  Require(!name.empty(), "a name cannot be empty");
  Require(std::ranges::find(outputs_, name, &NamedValue::name) == outputs_.end(),
          "there is already an output \"", name, "\"");
  outputs_.push_back({name, value});
}

}  // namespace pullback::internal
