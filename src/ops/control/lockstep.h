// Under Vmap, examples whose conditions differ go through a loop or a branch together.
#pragma once

#include "ops/control/subgraphs.h"

namespace pullback::internal {

// A bool scalar as two, which both hold where it does. Outside Vmap `any` is the bool and `own` is
// true, so a loop that is written for many examples costs one example nothing.
struct Lockstep {
  explicit Lockstep(Value condition);

  // step(), or else the carries as they are.
  Values Step(const Values& carries, const std::function<Values()>& step) const;

  Value any;  // Whether it holds for any example.
  Value own;
};

// Whether the node's examples can go together, and need not go one by one.
bool CanGoTogether(const Call& call);

// A Cond whose predicate is mapped.
Values BatchBothBranches(const Call& call, const Batch& batch);

void RegisterLockstep(OpRegistry& ops);

}  // namespace pullback::internal
