#include "absl/strings/str_format.h"
#include "graph/function.h"
#include "graph/stateful.h"
#include "io/file.h"
#include "ops/rules.h"
#include "pullback/autodiff.h"
#include "pullback/ops/distance.h"
#include "pullback/ops/slice.h"
#include "train/fingerprint.h"
#include "train/optimizer_step.h"

namespace pullback {
namespace internal {
namespace {

struct Rule {
  const char* op;
  std::vector<std::string> arrays = {};
  Attributes attributes = {};
  bool counts_steps = false;
  double weight_decay = 0;
};

Rule WithMoments(const char* op, const auto& adam, std::vector<std::string> arrays = {"m", "v"}) {
  return {op,
          std::move(arrays),
          {{"beta1", adam.beta1}, {"beta2", adam.beta2}, {"epsilon", adam.epsilon}},
          true};
}

Rule RuleOf(const Sgd& sgd) {
  if (sgd.momentum == 0) return {"SgdUpdate"};
  return {"MomentumUpdate", {"velocity"}, {{"momentum", sgd.momentum}, {"nesterov", sgd.nesterov}}};
}
Rule RuleOf(const AdaGrad& o) { return {"AdaGradUpdate", {"squares"}, {{"epsilon", o.epsilon}}}; }
Rule RuleOf(const AdaDelta& o) {
  return {"AdaDeltaUpdate", {"v", "changes"}, {{"decay", o.decay}, {"epsilon", o.epsilon}}};
}
Rule RuleOf(const RmsProp& o) {
  return {"RmsPropUpdate", {"v"}, {{"decay", o.decay}, {"epsilon", o.epsilon}}};
}
Rule RuleOf(const Adam& o) { return WithMoments("AdamUpdate", o); }
Rule RuleOf(const AdaMax& o) { return WithMoments("AdaMaxUpdate", o, {"m", "peak"}); }
Rule RuleOf(const Nadam& o) { return WithMoments("NadamUpdate", o); }
Rule RuleOf(const AmsGrad& o) { return WithMoments("AmsGradUpdate", o, {"m", "v", "peak"}); }
Rule RuleOf(const AdaBelief& o) { return WithMoments("AdaBeliefUpdate", o, {"m", "variance"}); }
Rule RuleOf(const AdamW& o) {
  Rule rule = WithMoments("AdamUpdate", o);
  rule.weight_decay = o.weight_decay;
  return rule;
}

void ClipGradients(const MinimizeOptions& options, Values& gradients) {
  Require(options.clip_value.value_or(1) > 0 && options.clip_norm.value_or(1) > 0,
          "a limit for clipping must be positive");
  for (Value& gradient : gradients) {
    if (options.clip_value) gradient = Clip(gradient, -*options.clip_value, *options.clip_value);
  }
  if (!options.clip_norm) return;
  Values norms;
  for (const Value gradient : gradients) norms.push_back(CastIfNeeded(Norm2(gradient), kFloat64));
  const Value scale = Minimum(*options.clip_norm / Norm2(Stack(norms)), 1);
  for (Value& gradient : gradients) gradient *= CastIfNeeded(scale, gradient.dtype());
}

Rule RuleFor(const Optimizer& optimizer) {
  return std::visit([](const auto& o) { return RuleOf(o); }, optimizer);
}

// It follows from what the optimizer is, and not from what the state holds, so a graph that is
// built again finds its own moments and count of steps, and no other graph does.
std::string ScopeOf(const Optimizer& optimizer, const Values& parameters,
                    const Schedule& schedule) {
  std::set<std::string> names;
  for (const Value parameter : parameters) names.insert(LeafName(NodeOf(parameter)));
  uint32_t sum = Checksum(RuleFor(optimizer).op);
  for (const std::string& name : names) sum = Checksum(Text(name.size(), " ", name), sum);
  if (schedule) {
    const Closure traced = Trace(*parameters[0].builder(), {{kFloat64}},
                                 [&](const Values& taken) { return Values{schedule(taken[0])}; });
    sum = Fingerprint(*traced.function, sum);
  }
  return absl::StrFormat("%s/%08x", std::string(kOptimizerScope), sum);
}

}  // namespace

Values ChosenParameters(Value loss, const MinimizeOptions& options) {
  Builder& builder = *loss.builder();
  Values parameters = options.parameters;
  const std::vector<bool> live = FindLive(builder.nodes(), IdsOf({&loss, 1}));
  for (int node = 0; options.parameters.empty() && node < builder.node_count(); ++node) {
    if (live[node] && builder.nodes()[node].op->primitive == Primitive::kParameter) {
      parameters.emplace_back(&builder, ValueId{node});
    }
  }
  for (const Values* values : {&options.parameters, &options.frozen}) {
    for (const Value value : *values) {
      builder.RequireOwn(value);
      Require(NodeOf(value).op->primitive == Primitive::kParameter, "the value from ",
              *NodeOf(value).origin, " is not a parameter");
    }
  }
  std::erase_if(parameters, [&](Value value) {
    return std::ranges::count(options.frozen, value.id(), &Value::id) > 0;
  });
  Require(!parameters.empty(), "the loss depends on no parameter",
          options.frozen.empty() ? "" : " that is not frozen");
  return parameters;
}

std::vector<Update> OptimizerStep(const Optimizer& optimizer, const MinimizeOptions& options,
                                  const Values& parameters, Values gradients,
                                  std::string_view scope) {
  Builder& builder = *parameters[0].builder();
  const Rule rule = RuleFor(optimizer);
  const auto variable = [&](const std::string& name, const Type& type) {
    return AddStateful(builder, "Variable", builder.Scoped(Text(scope, "/", name)), type, Zeros());
  };
  Value rate = Resolve(
      builder, std::visit([](const auto& o) { return o.learning_rate; }, optimizer), kFloat64);
  builder.RequireOwn(rate);
  std::vector<Update> updates;
  if (rule.counts_steps || options.schedule) {
    const Value taken = variable("step", {kInt64});
    updates.push_back({taken, taken + 1});
    if (options.schedule) {
      rate = CastIfNeeded(rate, kFloat64) * options.schedule(Cast(taken, kFloat64));
    }
  }

  ClipGradients(options, gradients);
  const double weight_decay = rule.weight_decay + options.weight_decay;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Value parameter = parameters[i];
    Values held = {parameter};
    for (const std::string& array : rule.arrays) {
      held.push_back(variable(array + "/" + LeafName(NodeOf(parameter)), TypeOf(parameter)));
    }
    Values operands = held;
    if (weight_decay != 0) operands[0] *= CastIfNeeded(1 - rate * weight_decay, parameter.dtype());
    if (options.l1 != 0) gradients[i] += options.l1 * Sign(parameter);
    if (options.l2 != 0) gradients[i] += options.l2 * parameter;
    operands.insert(operands.begin() + 1, gradients[i]);
    if (rule.counts_steps) operands.push_back(updates[0].value);
    operands.push_back(rate);
    for (size_t k = 0;
         const Value next : builder.Add(builder.ops()->At(rule.op), operands, rule.attributes)) {
      updates.push_back({held[k++], next});
    }
  }
  return updates;
}

}  // namespace internal

Value Minimize(Operand loss, const Optimizer& optimizer, const MinimizeOptions& options) {
  return internal::Build("Minimize", {loss}, [&](internal::Builder&) {
    const Values parameters = internal::ChosenParameters(loss.value(), options);
    const std::string scope = internal::ScopeOf(optimizer, parameters, options.schedule);
    return WithUpdates(loss, internal::OptimizerStep(optimizer, options, parameters,
                                                     Grad(loss, parameters), scope));
  });
}

}  // namespace pullback
