#include "graph/stateful.h"
#include "ops/rules.h"
#include "pullback/autodiff.h"
#include "pullback/optimizers.h"

namespace pullback {
namespace internal {
namespace {

Values ParametersBehind(Builder& builder, Value loss) {
  Values parameters;
  const std::vector<bool> live = FindLive(builder.nodes(), IdsOf({&loss, 1}));
  for (int node = 0; node < builder.node_count(); ++node) {
    if (live[node] && builder.nodes()[node].op->primitive == Primitive::kParameter) {
      parameters.emplace_back(&builder, ValueId{node});
    }
  }
  Require(!parameters.empty(), "the loss depends on no parameter");
  return parameters;
}

std::vector<Update> Step(Builder& builder, const Sgd& sgd, const Values& parameters,
                         const Values& gradients) {
  const Value rate = Resolve(builder, sgd.learning_rate, kFloat64);
  std::vector<Update> updates;
  for (size_t i = 0; i < parameters.size(); ++i) {
    updates.push_back(
        {parameters[i], builder.Add("SgdUpdate", {parameters[i], gradients[i], rate})});
  }
  return updates;
}

std::vector<Update> Step(Builder& builder, const Adam& adam, const Values& parameters,
                         const Values& gradients) {
  const auto variable = [&](const std::string& name, const Type& type) {
    return AddStateful(builder, "Variable", builder.Scoped("adam/" + name), type, Zeros());
  };
  const Value rate = Resolve(builder, adam.learning_rate, kFloat64);
  const Value steps_taken = variable("step", {kInt64});
  const Value step = steps_taken + 1;
  std::vector<Update> updates = {{steps_taken, step}};
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Value parameter = parameters[i];
    const Value mean = variable("m/" + LeafName(NodeOf(parameter)), TypeOf(parameter));
    const Value square = variable("v/" + LeafName(NodeOf(parameter)), TypeOf(parameter));
    const Values next =
        Apply("AdamUpdate", 3, {parameter, gradients[i], mean, square, step, rate},
              {{"beta1", adam.beta1}, {"beta2", adam.beta2}, {"epsilon", adam.epsilon}});
    updates.insert(updates.end(), {{parameter, next[0]}, {mean, next[1]}, {square, next[2]}});
  }
  return updates;
}

Value BuildMinimize(Builder& builder, Value loss, const Optimizer& optimizer, Values parameters) {
  if (parameters.empty()) parameters = ParametersBehind(builder, loss);
  for (const Value parameter : parameters) {
    builder.RequireOwn(parameter);
    Require(NodeOf(parameter).op->primitive == Primitive::kParameter, "the value from ",
            *NodeOf(parameter).origin, " is not a parameter");
  }
  const Values gradients = Grad(loss, parameters);
  return WithUpdates(
      loss, std::visit([&](const auto& rule) { return Step(builder, rule, parameters, gradients); },
                       optimizer));
}

}  // namespace
}  // namespace internal

Value Minimize(Operand loss, const Optimizer& optimizer, const Values& parameters) {
  return internal::Build("Minimize", {loss}, [&](internal::Builder& builder) {
    return internal::BuildMinimize(builder, loss.value(), optimizer, parameters);
  });
}

}  // namespace pullback
