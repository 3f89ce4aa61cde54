#include "train/training_graph.h"

#include <set>

#include "graph/apply.h"
#include "graph/function.h"
#include "graph/stateful.h"
#include "io/file.h"

namespace pullback::internal {
namespace {

// The values of the goals and the metrics.
std::vector<Value*> ValuesIn(std::vector<Goal>& goals, std::vector<Metric>& metrics,
                             std::vector<Value>& rates) {
  std::vector<Value*> values;
  for (size_t i = 0; Goal & goal : goals) {
    values.push_back(&goal.loss);
    for (Values* listed : {&goal.options.parameters, &goal.options.frozen}) {
      for (Value& parameter : *listed) values.push_back(&parameter);
    }
    rates[i] = std::visit([](const auto& optimizer) { return optimizer.learning_rate.value(); },
                          goal.optimizer);
    if (rates[i].builder() != nullptr) values.push_back(&rates[i]);
    ++i;
  }
  for (Metric& metric : metrics) values.insert(values.end(), {&metric.predictions, &metric.labels});
  return values;
}

uint32_t Fingerprint(const Function& function, uint32_t sum);

uint32_t Fingerprint(const Attribute& attribute, uint32_t sum) {
  return std::visit(
      [sum]<typename T>(const T& value) {
        if constexpr (std::same_as<T, FunctionPtr>) {
          return Fingerprint(*value, sum);
        } else if constexpr (std::same_as<T, TensorPtr>) {
          return Checksum(BytesOf(*value), sum);
        } else if constexpr (std::same_as<T, Ints>) {
          return Checksum(ToString(Extents(value.begin(), value.end())), sum);
        } else if constexpr (std::same_as<T, LossReduce>) {
          return Checksum(Text(static_cast<int>(value)), sum);
        } else {
          return Checksum(Text(value), sum);
        }
      },
      attribute);
}

// Attributes at their defaults are left out, so that a later version may add some.
uint32_t Fingerprint(const Function& function, uint32_t sum) {
  for (const Node& node : function.nodes) {
    sum = Checksum(Text(node.op->name, node.types[0]), sum);
    for (const ValueId id : node.operands) sum = Checksum(Text(" ", id.node, ":", id.result), sum);
    for (const AttributeSpec& spec : node.op->attributes) {
      const Attribute* value = node.attributes.Find(spec.name);
      if (value != nullptr &&
          (spec.presence != AttributeSpec::Presence::kDefaulted || *value != spec.fallback)) {
        sum = Fingerprint(*value, Checksum(spec.name, sum));
      }
    }
  }
  return sum;
}

}  // namespace

TrainingGraph::TrainingGraph(const Graph& original, std::vector<Goal> original_goals,
                             std::vector<Metric> original_metrics)
    : graph(original.state(), original.builder().ops(), original.builder().limits),
      goals(std::move(original_goals)),
      metrics(std::move(original_metrics)) {
  RequireOk(original.status());
  Require(!goals.empty(), "there is no goal to train for");
  Values rates(goals.size());
  const std::vector<Value*> places = ValuesIn(goals, metrics, rates);
  Values roots;
  for (const Value* place : places) original.builder().RequireOwn(roots.emplace_back(*place));
  std::set<std::string> names;
  for (const Goal& goal : goals) {
    Require(names.insert(goal.name).second, "two goals are named \"", goal.name, "\"");
    fingerprint = Fingerprint(ExtractFunction(original.builder(), {&goal.loss, 1}),
                              Checksum(Text(goal.optimizer.index()), fingerprint));
  }

  Builder& builder = graph.builder();
  builder.ReserveStreams(original.builder().stream_count());
  const Values copies =
      Replay(builder, ExtractFunction(original.builder(), roots), {},
             [&](const Node& node, const Values& operands) {
               Values results = builder.Add(*node.op, operands, node.attributes);
               if (node.op->primitive == Primitive::kInput || IsStateful(node.op->primitive)) {
                 builder.Name(LeafName(node), results[0]);
               }
               return results;
             });
  for (size_t i = 0; i < places.size(); ++i) *places[i] = copies[i];
  for (size_t i = 0; Goal & goal : goals) {
    if (rates[i].ok()) {
      std::visit([&](auto& optimizer) { optimizer.learning_rate = rates[i]; }, goal.optimizer);
    }
    AddFor(goal, [&] { terms.push_back(FindLossTerms(goal.loss)); });
    ++i;
  }
}

void TrainingGraph::AddFor(const Goal& goal, absl::FunctionRef<void()> add) {
  Builder& builder = graph.builder();
  const Override scope(builder.context.scope, goal.name);
  const Override origin(builder.context.origin,
                        std::make_shared<const Origin>(Origin{"", "goal", goal.name}));
  Within([&] { return builder.context.origin->ToString(); }, add);
}

std::vector<Feed> FeedsFor(const std::vector<NamedValue>& inputs, const NamedTensors& batch) {
  std::vector<Feed> feeds;
  for (const NamedValue& input : inputs) {
    if (const auto given = batch.find(input.name); given != batch.end()) {
      feeds.emplace_back(given->first, given->second);
    }
  }
  return feeds;
}

}  // namespace pullback::internal
