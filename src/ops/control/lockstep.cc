#include "ops/control/lockstep.h"

#include <algorithm>

#include "base/visit_dtype.h"
#include "graph/failure.h"
#include "ops/print.h"
#include "pullback/ops/control_flow.h"
#include "pullback/ops/index.h"

namespace pullback::internal {
namespace {

// Whether it can run on examples that are not meant for it. It must not fail, go on for ever, or
// take their NaNs into a product that the examples share.
bool IsHarmless(const Function& branch, const Builder& outer) {
  const Function primitives =
      Rewrite(branch, outer.ops(), [](Builder& builder, const Node& node, const Values& operands) {
        builder.context.inline_composites = true;
        return builder.Add(*node.op, operands, node.attributes);
      });
  return std::ranges::none_of(primitives.nodes, [](const Node& node) {
    const Primitive primitive = node.op->primitive;
    return CanFail(node) || IsControlFlow(primitive) || primitive == Primitive::kHostKernel ||
           primitive == Primitive::kBatchMatMul;
  });
}

// `taken` has one bool for each example.
Value ChooseExamples(Value taken, Value x, Value otherwise) {
  return Where(Reshape(taken, Joined(taken.shape(), Shape(x.rank() - 1, 1))), x, otherwise);
}

// The results of a branch, of which those count whose examples have taken it.
Values ForThoseThatTake(const Call& call, const Batch& batch, const char* name, Value taken) {
  const Function& branch = *call.attributes.Get<FunctionPtr>(name);
  const auto run = [&](const Values& arguments) {
    Values results = batch.replay(call.builder, branch, arguments, batch.size);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = AsMapped(results[i], IsMapped(TypeOf(results[i]), branch, i), batch.size);
    }
    return results;
  };
  Values arguments = Joined({}, call.operands.subspan(1));
  if (IsHarmless(branch, call.builder)) return run(arguments);

  // The others repeat the work of an example that does take it.
  const auto run_on_borrowed = [&] {
    const Value lender = Max(Where(taken, Iota(call.builder, batch.size), 0));
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!batch.mapped[i + 1]) continue;
      arguments[i] =
          ChooseExamples(taken, arguments[i], Gather(StopGradient(arguments[i]), lender));
    }
    return run(arguments);
  };
  return Cond(Any(taken), run_on_borrowed, [&] {
    Values zeros;
    for (const Type& type : ResultTypes(branch)) {
      zeros.push_back(Full(call.builder, {type.dtype, Joined({batch.size}, type.shape)}, 0));
    }
    return zeros;
  });
}

}  // namespace

Lockstep::Lockstep(Value condition) {
  const Values both = Apply("Lockstep", 2, {condition});
  any = both[0];
  own = both[1];
}

Values Lockstep::Step(const Values& carries, const std::function<Values()>& step) const {
  return Cond(own, step, [&] { return carries; });
}

bool CanGoTogether(const Call& call) {
  const auto can_be_chosen = [](const Type& type) { return IsArithmetic(type.dtype); };
  return std::ranges::all_of(call.attributes, [&](const Attributes::Entry& entry) {
    const auto* subgraph = std::get_if<FunctionPtr>(&entry.second);
    return subgraph == nullptr || (std::ranges::none_of((*subgraph)->nodes, Prints) &&
                                   std::ranges::all_of(ArgumentTypes(**subgraph), can_be_chosen) &&
                                   std::ranges::all_of(ResultTypes(**subgraph), can_be_chosen));
  });
}

Values BatchBothBranches(const Call& call, const Batch& batch) {
  Values results = ForThoseThatTake(call, batch, "then", call[0]);
  const Values others = ForThoseThatTake(call, batch, "else", Not(call[0]));
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = ChooseExamples(call[0], results[i], others[i]);
  }
  return results;
}

void RegisterLockstep(OpRegistry& ops) {
  ops.Add({.name = "Lockstep",
           .summary = "A bool scalar and true. Under Vmap, whether it holds for any example, and "
                      "each example's own.",
           .expand =
               [](const Call& call) {
                 Require(TypeOf(call[0]) == Type{kBool}, "needs a bool scalar, not ",
                         TypeOf(call[0]));
                 return Values{call[0], Resolve(call.builder, true, kBool)};
               },
           .batch = [](const Call& call,
                       const Batch&) { return Values{Lockstep(Any(call[0])).any, call[0]}; }});
}

}  // namespace pullback::internal
