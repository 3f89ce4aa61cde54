// Batching: a function of one example becomes one of many, node by node.
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "ops/control/rekey.h"
#include "ops/control/subgraphs.h"
#include "ops/rules.h"
#include "pullback/autodiff.h"

namespace pullback {
namespace internal {
namespace {

Values ReplayBatched(Builder& builder, const Function& function, const Values& arguments,
                     const Dim& size) {
  return Replay(builder, function, arguments,
                [&](const Node& node, const Values& operands) -> Values {
                  Batch batch = {.size = size, .replay = ReplayBatched};
                  for (size_t i = 0; i < operands.size(); ++i) {
                    batch.mapped.push_back(operands[i].rank() >
                                           std::ssize(function.TypeOf(node.operands[i]).shape));
                  }
                  const OpDef& op = *node.op;
                  if (std::ranges::count(batch.mapped, true) == 0) {
                    return builder.Add(op, operands, node.attributes);
                  }
                  const Call call = {builder, op, operands, node.attributes};
                  if (op.batch) return op.batch(call, batch);
                  return op.expand && !op.jvp && !op.vjp ? BatchExpansion(call, batch)
                                                         : BatchOneByOne(call, batch);
                });
}

// The streams that the nodes before `end` draw from.
absl::flat_hash_set<int64_t> StreamsBefore(const Builder& builder, int end) {
  absl::flat_hash_set<int64_t> streams;
  for (int index = 0; index < end; ++index) {
    if (builder.nodes()[index].retired) continue;
    DrawsFrom(builder.nodes()[index],
              [&](int64_t stream) { return streams.insert(stream), false; });
  }
  return streams;
}

Values BuildVmap(Builder& builder, Values batched, const Body& example) {
  for (const Value value : batched) builder.RequireOwn(value);
  const Dim size = batched[0].dim(0);
  const int first = builder.node_count();
  for (Value& value : batched) {
    Require(value.dim(0) == size || !(value.dim(0) - size).is_known(),
            "the first axes differ: ", batched[0].shape(), " and ", value.shape());
    value = ReshapeIfNeeded(value, Replaced(value.shape(), 0, {size}));
  }
  const Closure traced = Trace(builder, StepTypes({}, batched), example);
  const int first_scaffold = builder.node_count();
  const Override unpinned(builder.context.inference, false);  // The traced nodes have their own.

  // The example's index goes into its keys. A stream from outside is being differentiated, and
  // must draw what it drew there.
  std::optional<absl::flat_hash_set<int64_t>> outer_streams;
  const auto own_key = [&](int64_t stream, Value key, Value index) {
    if (!outer_streams) outer_streams = StreamsBefore(builder, first);
    return outer_streams->contains(stream) ? key
                                           : Apply("FoldKey", {key, index + (int64_t{1} << 61)});
  };
  std::vector<Type> types = ArgumentTypes(*traced.function);
  types.push_back({kInt64});
  const Closure indexed = Trace(builder, types, [&](const Values& all) {
    return ReplayWithKeys(builder, *traced.function, Part(all, 0, all.size() - 1), all.back(),
                          own_key);
  });

  Values results =
      ReplayBatched(builder, *indexed.function,
                    Joined(Joined(batched, traced.captures), Values{Iota(builder, size)}), size);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = AsMapped(results[i], IsMapped(TypeOf(results[i]), *traced.function, i), size);
  }
  builder.Compact(first_scaffold, results);
  return results;
}

}  // namespace
}  // namespace internal

Values Vmap(const Values& batched, const std::function<Values(const Values&)>& example,
            std::source_location where) {
  return BuildAround(internal::BuilderOf(internal::ToOperands(batched, where)), {"Vmap", where},
                     batched.size(), example,
                     [&](internal::Builder& builder, const internal::Body& body) {
                       return internal::BuildVmap(builder, batched, body);
                     });
}

}  // namespace pullback
