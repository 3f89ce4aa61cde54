#include "train/training_graph.h"

#include "graph/apply.h"
#include "graph/function.h"
#include "graph/stateful.h"
#include "io/file.h"
#include "train/fingerprint.h"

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
    const Function loss = ExtractFunction(original.builder(), {&goal.loss, 1});
    fingerprint = Fingerprint(loss, Checksum(Text(goal.optimizer.index()), fingerprint));
    for (const Node& node : loss.nodes) {
      if (node.op->primitive == Primitive::kInput) loss_inputs.insert(LeafName(node));
      keeps_statistics |= IsUpdate(node);
    }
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
