#include "ops/control/rekey.h"

#include "graph/control_flow.h"
#include "ops/control/subgraphs.h"

namespace pullback::internal {

namespace {

Closure ExpansionOf(Builder& builder, const Node& node, const Values& operands) {
  return Trace(builder, {}, [&](const Values&) -> Values {
    return node.op->expand({builder, *node.op, operands, node.attributes});
  });
}

// A loop gets its position as a first carry, from which its subgraphs make their own keys.
Values AddLoopAtKey(Builder& builder, const Node& node, const Values& operands, Value key) {
  const bool is_scan = node.op->primitive == Primitive::kScan;
  Attributes attributes = node.attributes;
  Dim first = 0;
  int64_t step = 1;
  std::optional<int64_t> steps_per_row;
  if (is_scan) {
    const ScanForm scan(attributes);
    steps_per_row = scan.steps_per_row;
    first = (steps_per_row ? 0 : scan.first_step) + (scan.reverse ? scan.length - 1 : 0);
    step = scan.reverse ? -1 : 1;
    attributes.Set("carries", attributes.Int("carries") + 1);
  }
  const Function* body = attributes.Get<FunctionPtr>("body").get();
  const auto count_steps = [&](const Function& subgraph) {
    const FunctionPtr keyed = WithKeyArgument(builder, subgraph);
    std::vector<Type> types = ArgumentTypes(*keyed);
    types.insert(types.begin(), {kInt64});
    return *Trace(builder, types, [&](const Values& all) {
              Values arguments = Joined({}, std::span(all).subspan(1));
              arguments.back() = steps_per_row ? all.back() + all[0] * *steps_per_row
                                               : KeyOfIteration(all.back(), all[0]);
              const Values results = Replay(builder, *keyed, arguments);
              return &subgraph == body ? Joined({all[0] + step}, results) : results;
            }).function;
  };
  const Value position = builder.Add("DimValue", {}, {{"dim", first}, {"dtype", kInt64}});
  const Values results = builder.Add(*node.op, Joined(Joined({position}, operands), {&key, 1}),
                                     MapSubgraphs(attributes, count_steps));
  return Joined({}, std::span(results).subspan(1));
}

Values ReplayAtKey(Builder& builder, const Function& function, const Values& arguments, Value key) {
  return Replay(
      builder, function, arguments, [&](const Node& node, const Values& operands) -> Values {
        const Primitive primitive = node.op->primitive;
        if (primitive == Primitive::kRandomKey) return {key};
        if (!Draws(node)) return builder.Add(*node.op, operands, node.attributes);
        if (node.op->Has(Trait::kKeyOfStream)) {
          return builder.Add(*node.op, operands.empty() ? Values{key} : operands, node.attributes);
        }
        if (node.attributes.Has("stream")) {
          const Closure expansion = ExpansionOf(builder, node, operands);
          return ReplayAtKey(builder, *expansion.function, expansion.captures, key);
        }
        if (primitive == Primitive::kScan || primitive == Primitive::kWhile) {
          return AddLoopAtKey(builder, node, operands, key);
        }
        return builder.Add(*node.op, Joined(operands, {&key, 1}),
                           MapSubgraphs(node.attributes, [&](const Function& subgraph) {
                             return *WithKeyArgument(builder, subgraph);
                           }));
      });
}

}  // namespace

bool DrawsFrom(const Node& node, absl::FunctionRef<bool(int64_t)> test) {
  return HoldsWithin(node, [&](const Node& n) {
    return n.attributes.Has("stream") && test(n.attributes.Int("stream"));
  });
}

bool Draws(const Node& node) {
  return DrawsFrom(node, [](int64_t) { return true; });
}

Values ReplayWithKeys(Builder& builder, const Function& function, const Values& arguments,
                      Value extra, KeyChange change) {
  return Replay(
      builder, function, arguments, [&](const Node& node, const Values& operands) -> Values {
        if (!Draws(node)) return builder.Add(*node.op, operands, node.attributes);
        if (node.op->Has(Trait::kKeyOfStream)) {
          return {change(node.attributes.Int("stream"),
                         builder.Add(*node.op, operands, node.attributes)[0], extra)};
        }
        if (node.attributes.Has("stream")) {
          const Closure expansion = ExpansionOf(builder, node, operands);
          return ReplayWithKeys(builder, *expansion.function, expansion.captures, extra, change);
        }
        const auto capture_extra = [&](const Function& subgraph) {
          std::vector<Type> types = ArgumentTypes(subgraph);
          types.push_back(TypeOf(extra));
          return *Trace(builder, types, [&](const Values& all) {
                    return ReplayWithKeys(builder, subgraph, Part(all, 0, all.size() - 1),
                                          all.back(), change);
                  }).function;
        };
        return builder.Add(*node.op, Joined(operands, {&extra, 1}),
                           MapSubgraphs(node.attributes, capture_extra));
      });
}

FunctionPtr WithKeyArgument(Builder& builder, const Function& function) {
  std::vector<Type> types = ArgumentTypes(function);
  types.push_back({kInt64});
  return Trace(builder, types,
               [&](const Values& all) {
                 return ReplayAtKey(builder, function, Part(all, 0, all.size() - 1), all.back());
               })
      .function;
}

Value KeyOfIteration(Value outer, Value position) {
  return Apply("FoldKey", {outer + position, KeyStep::OfIteration(0).fold});
}

}  // namespace pullback::internal
