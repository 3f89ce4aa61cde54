#include "train/lora.h"

#include <cmath>
#include <set>

#include "graph/stateful.h"
#include "ops/provenance.h"
#include "ops/rules.h"
#include "pullback/ops/dropout.h"
#include "pullback/ops/matrix.h"
#include "pullback/program.h"

namespace pullback {
namespace internal {
namespace {

bool IsOp(const Node& node, std::string_view op) { return node.op->name == op; }

// A stored matrix, as a node reads it.
struct Stored {
  Value leaf;  // Empty for any other value.
  bool transposed = false;
  const Node* barrier = nullptr;  // A PreventGradient on the way.
};

Stored StoredBehind(Value value) {
  Stored stored;
  for (; value.rank() == 2; value = OperandOf(value)) {
    const Node& node = NodeOf(value);
    if (IsStateful(node.op->primitive)) return stored.leaf = value, stored;
    if (Is(value, Primitive::kTranspose)) {
      stored.transposed ^= PermutationOf(node.attributes, value.shape())[0] == 1;
    } else if (IsOp(node, "MatrixTranspose")) {
      stored.transposed = !stored.transposed;
    } else if (IsOp(node, "PreventGradient")) {
      stored.barrier = &node;
    } else if (!node.op->Has(Trait::kCopies) && !node.op->Has(Trait::kFreezes) &&
               !(Is(value, Primitive::kCast) && IsFloat(value.dtype()))) {
      break;
    }
  }
  return {};
}

// The w of x·w.
Stored WeightsOf(Value product) {
  const Node& node = NodeOf(product);
  if (!IsOp(node, "MatMul") || node.attributes.Bool("transpose_a")) return {};
  Stored stored = StoredBehind(OperandOf(product, 1));
  stored.transposed ^= node.attributes.Bool("transpose_b");
  return stored;
}

// How a graph reads one stored matrix.
struct Readers {
  std::vector<int> products;  // Those that take it as the first one does.
  const Node* other = nullptr;
};

// By the matrix's node.
std::map<int, Readers> FindReaders(Builder& builder) {
  std::map<int, Readers> all;
  for (int index = 0; index < builder.node_count(); ++index) {
    const Node& node = builder.nodes()[index];
    if (node.retired || node.operands.empty() || StoredBehind({&builder, {index}}).leaf.ok()) {
      continue;
    }
    const Stored weights = WeightsOf({&builder, {index}});
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Value leaf = StoredBehind({&builder, node.operands[i]}).leaf;
      if (!leaf.ok()) continue;
      Readers& readers = all[leaf.id().node];
      if (i == 1 && weights.leaf.ok() &&
          (readers.products.empty() ||
           WeightsOf({&builder, {readers.products[0]}}).transposed == weights.transposed)) {
        readers.products.push_back(index);
      } else {
        readers.other = &node;
      }
    }
  }
  return all;
}

// An adapter that only some readers saw could not be merged.
std::set<int> ProductsWith(Builder& builder, const Values& targets) {
  std::map<int, Readers> all = FindReaders(builder);
  std::set<int> products;
  for (const Value target : targets) {
    const Readers& readers = all[target.id().node];
    const std::string& name = LeafName(NodeOf(target));
    if (readers.other != nullptr) {
      Fail("\"", name, "\" cannot be adapted, since only products x·w may read it, and not ",
           *readers.other->origin);
    }
    Require(!readers.products.empty(), "\"", name, "\" cannot be adapted: no product reads it");
    products.insert(readers.products.begin(), readers.products.end());
  }
  return products;
}

// A module's name matches its bias too, so only matrices count.
Values ChooseTargets(const Graph& graph, const std::vector<std::string>& patterns,
                     const Values& trained) {
  Values targets;
  for (const std::string& pattern : patterns) {
    const size_t before = targets.size();
    std::ranges::copy_if(Unwrap(graph.ParametersMatching({pattern})), std::back_inserter(targets),
                         [](Value parameter) { return parameter.rank() == 2; });
    Require(targets.size() > before, "\"", pattern, "\" matches no matrix");
  }
  if (patterns.empty()) {
    for (const auto& [index, readers] : FindReaders(graph.builder())) {
      const Value leaf(&graph.builder(), {index});
      if (readers.other == nullptr && Is(leaf, Primitive::kParameter)) targets.push_back(leaf);
    }
  }
  std::erase_if(targets,
                [&](Value one) { return std::ranges::count(trained, one.id(), &Value::id) > 0; });
  return targets;
}

// Gives a node's counterparts, or nothing to leave the node out.
using Change = absl::FunctionRef<Values(Builder&, Value original, const Values& operands)>;

// A graph with the same names and outputs. `change` names the leaves that it adds.
Graph Rebuilt(const Graph& original, const State& state, Change change) {
  Builder& from = original.builder();
  Graph graph(state, from.ops(), from.limits);
  Builder& to = graph.builder();
  to.ReserveStreams(from.stream_count());
  std::vector<Values> counterparts(from.node_count());
  const auto counterpart = [&](ValueId id) {
    return counterparts[id.node].empty() ? Value() : counterparts[id.node][id.result];
  };
  for (int index = 0; index < from.node_count(); ++index) {
    const Node& node = from.nodes()[index];
    if (node.retired) continue;
    Values operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(), counterpart);
    const Override origin(to.context.origin, node.origin);
    counterparts[index] = Within([&] { return node.origin->ToString(); },
                                 [&] { return change(to, {&from, {index}}, operands); });
  }
  for (const auto& [name, id] : from.names()) {
    const Value value = counterpart(id);
    if (value.ok() && !to.names().contains(name) && !IsStateful(NodeOf(value).op->primitive)) {
      to.Name(name, value);
    }
  }
  for (const auto& [name, value] : from.outputs()) {
    Require(counterpart(value.id()).ok(), "the output \"", name,
            "\" needs the adapters themselves");
    to.DeclareOutput(name, counterpart(value.id()));
  }
  return graph;
}

Values AddAsItIs(Builder& builder, const Node& node, const Values& operands) {
  if (node.op->primitive == Primitive::kInput || IsStateful(node.op->primitive)) {
    return {builder.AddNamedLeaf(node.op->name, LeafName(node), node.types[0])};
  }
  return builder.Add(*node.op, operands, node.attributes);
}

// It starts as in the paper, with an update of 0.
Value AddAdapter(Value product, Value x, const Stored& weights, const LoraOptions& options) {
  if (weights.barrier != nullptr) Fail(weights.barrier->attributes.Get<std::string>("message"));
  Builder& builder = *product.builder();
  std::string module = LeafName(NodeOf(weights.leaf));
  if (module.ends_with(kWeightSuffix)) module.resize(module.size() - kWeightSuffix.size());
  const auto parameter = [&](std::string_view suffix, const Shape& shape, Initializer initializer) {
    const std::string name = Text(module, suffix);
    const auto earlier = builder.names().find(name);
    return earlier != builder.names().end()
               ? Value(&builder, earlier->second)
               : AddStateful(builder, "Parameter", name, {product.dtype(), shape}, initializer);
  };
  const Dim inputs = weights.leaf.dim(weights.transposed ? 1 : 0);
  const Dim outputs = weights.leaf.dim(weights.transposed ? 0 : 1);
  const double bound = 1 / std::sqrt(std::max<int64_t>(inputs.size(), 1));
  const Value down = parameter(kDownSuffix, {options.rank, inputs}, Uniform(-bound, bound));
  const Value up = parameter(kUpSuffix, {outputs, options.rank}, FillWith(0));
  const auto rank = static_cast<double>(options.rank);
  return builder.Add("AddLowRank",
                     {product, options.dropout > 0 ? Dropout(x, {options.dropout}) : x, down, up},
                     {{"scale", options.alpha.value_or(rank) / rank}});
}

Tensor MergedWeights(const Adapter& adapter) {
  Graph graph(adapter.weights.builder()->state());
  const auto again = [&](Value leaf) {
    return graph.Variable(LeafName(NodeOf(leaf)), leaf.shape(), FillWith(0), leaf.dtype());
  };
  const Value update = adapter.scale * MatMul(again(adapter.up), again(adapter.down));
  const Value merged = Cast(again(adapter.weights), update.dtype()) +
                       (adapter.transposed ? update : MatrixTranspose(update));
  return std::move(Unwrap(Unwrap(Compile(graph, {merged})).Run({}))[0]);
}

class Merger {
 public:
  explicit Merger(const Graph& graph) : graph_(graph) {
    for (const Adapter& adapter : AdaptersOf(graph)) {
      by_weights_.emplace(adapter.weights.id().node, adapter);
      if (adapter.dropout.ok()) dropped_.insert(adapter.dropout.id().node);
      dropped_.insert({adapter.down.id().node, adapter.up.id().node});
    }
    for (const Node& node : graph.builder().nodes()) {
      if (node.op->Has(Trait::kFreezes)) frozen_.insert(node.operands[0].node);
    }
  }

  Graph Run() {
    State state(graph_.state().seed());
    state.set_step(graph_.state().step());
    return Rebuilt(graph_, state, [this](Builder& builder, Value value, const Values& operands) {
      return Add(builder, value, operands);
    });
  }

 private:
  Values Add(Builder& builder, Value original, const Values& operands) {
    const Node& node = NodeOf(original);
    const int index = original.id().node;
    if (dropped_.contains(index) ||
        (IsStateful(node.op->primitive) && IsOptimizerState(LeafName(node)))) {
      return {};
    }
    if (IsStateful(node.op->primitive)) return {AddToState(builder, node, index)};
    if (node.op->Has(Trait::kFreezes)) return {operands[0]};
    // A file names the product and the sum, and a node has one name.
    if (IsOp(node, "AddLowRank")) return {Copy(operands[0])};
    // Whatever else reads an adapter, such as an optimizer's step, goes with it.
    if (!std::ranges::all_of(operands, &Value::ok)) return {};
    return AddAsItIs(builder, node, operands);
  }

  // Merged weights are not stored in 16 bits, which would round most of the update away.
  Value AddToState(Builder& builder, const Node& leaf, int index) const {
    const std::string& name = LeafName(leaf);
    const State state = graph_.state();
    return AddStateful(builder, frozen_.contains(index) ? "Parameter" : leaf.op->name, name,
                       leaf.types[0], [&] {
                         return by_weights_.contains(index)
                                    ? MergedWeights(by_weights_.at(index)).Cast(leaf.types[0].dtype)
                                    : Unwrap(state.Get(name)).Cast(Unwrap(state.StorageOf(name)));
                       });
  }

  const Graph& graph_;
  std::map<int, Adapter> by_weights_;
  std::set<int> frozen_;
  std::set<int> dropped_;  // The adapters' parameters and dropout.
};

}  // namespace

Graph WithAdapters(const Graph& graph, const Values& targets, const Values& trained,
                   const LoraOptions& options) {
  Require(
      options.rank > 0 && options.alpha.value_or(1) > 0 && std::isfinite(options.alpha.value_or(1)),
      "the adapters' rank and alpha must be positive");
  Require(options.dropout >= 0 && options.dropout < 1, "the adapters' dropout ", options.dropout,
          " is outside [0, 1)");
  Require(!graph.CountOps().contains("AddLowRank"),
          "the graph has adapters already; merge them first");
  Require(!targets.empty(), "there is no matrix to adapt");
  const std::set<int> products = ProductsWith(graph.builder(), targets);
  return Rebuilt(graph, graph.state(), [&](Builder& builder, Value value, const Values& operands) {
    const Node& node = NodeOf(value);
    if (Is(value, Primitive::kParameter) &&
        std::ranges::count(trained, value.id(), &Value::id) == 0) {
      return Values{
          builder.Add("Frozen", {builder.AddNamedLeaf("Variable", LeafName(node), node.types[0])})};
    }
    Values results = AddAsItIs(builder, node, operands);
    if (products.contains(value.id().node)) {
      results[0] = AddAdapter(results[0], operands[0], WeightsOf(value), options);
    }
    return results;
  });
}

std::vector<Adapter> AdaptersOf(const Graph& graph) {
  RequireOk(graph.status());
  std::vector<Adapter> adapters;
  for (const Node& node : graph.builder().nodes()) {
    if (node.retired || !IsOp(node, "AddLowRank")) continue;
    const Values operands = graph.builder().ValuesOf(node.operands);
    const auto [product, x, down, up] =
        std::array{operands[0], operands[1], operands[2], operands[3]};
    const Stored weights = WeightsOf(product);
    const bool drops = weights.leaf.ok() && x.id() != OperandOf(product).id();
    Require(weights.leaf.ok() && Is(down, Primitive::kParameter) && Is(up, Primitive::kParameter) &&
                down.rank() == 2 && up.rank() == 2 && (!drops || IsOp(NodeOf(x), "Dropout")),
            *node.origin, ": AddLora did not make this adapter");
    adapters.push_back({weights.leaf, weights.transposed, down, up, node.attributes.Float("scale"),
                        drops ? x : Value()});
  }
  Require(!adapters.empty(), "the graph has no adapters");
  return adapters;
}

}  // namespace internal

absl::StatusOr<Graph> AddLora(const Graph& graph, const LoraOptions& options) {
  return internal::CatchErrors([&] {
    const Values trained = internal::Unwrap(graph.ParametersMatching(options.trained));
    return internal::WithAdapters(graph, internal::ChooseTargets(graph, options.targets, trained),
                                  trained, options);
  });
}

absl::StatusOr<Graph> MergeLora(const Graph& graph) {
  return internal::CatchErrors([&] { return internal::Merger(graph).Run(); });
}

}  // namespace pullback
