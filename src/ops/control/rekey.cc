#include "ops/control/rekey.h"

#include "ops/control/subgraphs.h"

namespace pullback::internal {

bool DrawsFrom(const Node& node, absl::FunctionRef<bool(int64_t)> test) {
  return HoldsWithin(node, [&](const Node& n) {
    return n.attributes.Has("stream") && test(n.attributes.Int("stream"));
  });
}

Values ReplayWithKeys(Builder& builder, const Function& function, const Values& arguments,
                      Value extra, KeyChange change) {
  return Replay(
      builder, function, arguments, [&](const Node& node, const Values& operands) -> Values {
        if (!DrawsFrom(node, [](int64_t) { return true; })) {
          return builder.Add(*node.op, operands, node.attributes);
        }
        if (node.op->Has(Trait::kKeyOfStream)) {
          return {change(node.attributes.Int("stream"),
                         builder.Add(*node.op, {}, node.attributes)[0], extra)};
        }
        if (node.attributes.Has("stream")) {
          const Closure expansion = Trace(builder, {}, [&](const Values&) -> Values {
            return node.op->expand({builder, *node.op, operands, node.attributes});
          });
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

}  // namespace pullback::internal
