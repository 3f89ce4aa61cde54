// Operations run as late as they can. A forward pass thus waits for whatever its backward pass
// needs, such as a loss's denominator, and the two fuse. The exception is the end of a chain of
// local dependencies, such as a sum: it joins its producers, so that they need not be stored.
#include "cpu/schedule/assign_stages.h"

#include <algorithm>
#include <limits>

#include "base/disjoint_sets.h"

namespace pullback::internal {
namespace {

using Stages = std::vector<int>;

bool IsCommit(const Operation& operation) { return operation.kind == Operation::Kind::kCommit; }

bool Sends(const Operation& operation) {
  return operation.kind == Operation::Kind::kCallout && operation.node->op->Has(Trait::kSends);
}

// The earliest stages that are no earlier than `stages`.
Stages Earliest(const Loops& loops, const Dependencies& dependencies, Stages stages) {
  Stages written(loops.buffers.size(), 0);
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const Dependency& d : dependencies[i]) {
      stages[i] = std::max(stages[i], written[d.buffer] + d.stages_apart());
    }
    for (const Access& result : loops.operations[i].results()) {
      written[result.buffer] = std::max(written[result.buffer], stages[i]);
    }
  }
  return stages;
}

// The latest stages that are no later than `limits`.
Stages Latest(const Loops& loops, const Dependencies& dependencies, Stages limits) {
  Stages needed(loops.buffers.size(), std::numeric_limits<int>::max());
  for (size_t i = limits.size(); i-- > 0;) {
    for (const Access& result : loops.operations[i].results()) {
      limits[i] = std::min(limits[i], needed[result.buffer]);
    }
    for (const Dependency& d : dependencies[i]) {
      needed[d.buffer] = std::min(needed[d.buffer], limits[i] - d.stages_apart());
    }
  }
  return limits;
}

// What only later sends need waits for the earlier ones, whose data is under way meanwhile. Each
// send gets a span of stages that any chain fits in, and each operation that of its first send.
Stages EarliestBetweenSends(const Loops& loops, const Dependencies& dependencies) {
  const size_t count = loops.operations.size();
  Stages stages = Earliest(loops, dependencies, Stages(count, 0));
  if (std::ranges::none_of(loops.operations, Sends)) return stages;
  const int span = std::ranges::max(stages) + 1;
  const int end = span * static_cast<int>(std::ranges::count_if(loops.operations, Sends));
  Stages limits(count, end + span);
  for (size_t i = 0, sent = 0; i < count; ++i) {
    if (Sends(loops.operations[i])) limits[i] = static_cast<int>(++sent) * span - 1;
  }
  stages = Latest(loops, dependencies, std::move(limits));
  for (int& stage : stages) stage = stage < end ? stage / span * span : 0;
  return Earliest(loops, dependencies, std::move(stages));
}

// What can fail goes before the last stage of work, where the state may then change in place.
Stages Deadlines(const Loops& loops, const Stages& earliest) {
  const int margin = std::ranges::any_of(loops.operations, IsCommit) ? 1 : 0;
  int last = 0;
  for (size_t i = 0; i < earliest.size(); ++i) {
    const Operation& operation = loops.operations[i];
    if (!IsCommit(operation)) {
      last = std::max(last, earliest[i] + (operation.can_fail() ? margin : 0));
    }
  }
  Stages deadlines;
  for (const Operation& operation : loops.operations) {
    deadlines.push_back(IsCommit(operation) ? last + 1
                        : Sends(operation)  ? earliest[deadlines.size()]
                                            : last - (operation.can_fail() ? margin : 0));
  }
  return deadlines;
}

// Where operations that could all fuse have one stage in common, none waits for a later one.
Stages KeepTogether(const Loops& loops, const Dependencies& dependencies, const Stages& earliest,
                    Stages limits) {
  const auto count = static_cast<int>(limits.size());
  DisjointSets sets(count + loops.buffers.size());  // The operations, then the buffers.
  for (int i = 0; i < count; ++i) {
    for (const Dependency& d : dependencies[i]) {
      if (d.local) sets.Join(count + d.buffer, i);
    }
    for (const Access& result : loops.operations[i].results()) sets.Join(count + result.buffer, i);
  }
  struct Window {
    int first = 0;
    int last = std::numeric_limits<int>::max();
    double nanoseconds = 0;
  };
  std::vector<Window> windows(count + loops.buffers.size());
  for (int i = 0; i < count; ++i) {
    Window& window = windows[sets.Find(i)];
    window = {std::max(window.first, earliest[i]), std::min(window.last, limits[i]),
              window.nanoseconds + loops.operations[i].nanoseconds};
  }
  for (int i = 0; i < count; ++i) {
    const Window& window = windows[sets.Find(i)];
    if (window.first <= window.last && window.nanoseconds >= kNanosecondsWorthMoving) {
      limits[i] = window.last;
    }
  }
  return limits;
}

Stages PullChainEnds(const Loops& loops, const Dependencies& dependencies, const Stages& earliest,
                     Stages limits) {
  std::vector<bool> continues(loops.buffers.size());
  for (size_t i = 0; i < limits.size(); ++i) {
    for (const Dependency& d : dependencies[i]) {
      if (d.local || IsCommit(loops.operations[i])) continues[d.buffer] = true;
    }
  }
  Stages beside_producers(loops.buffers.size(), 0);
  for (size_t i = 0; i < limits.size(); ++i) {
    int stage = std::ranges::any_of(dependencies[i], &Dependency::local) ? earliest[i] : limits[i];
    for (const Dependency& d : dependencies[i]) {
      if (d.local) stage = std::max(stage, beside_producers[d.buffer]);
    }
    bool ends_chain = true;
    for (const Access& result : loops.operations[i].results()) {
      beside_producers[result.buffer] = std::max(beside_producers[result.buffer], stage);
      ends_chain = ends_chain && !continues[result.buffer];
    }
    if (ends_chain) limits[i] = stage;
  }
  return limits;
}

}  // namespace

void AssignStages(Loops& loops, const Dependencies& dependencies) {
  const Stages earliest = EarliestBetweenSends(loops, dependencies);
  Stages stages = Latest(loops, dependencies, Deadlines(loops, earliest));
  for (const auto tighten : {KeepTogether, PullChainEnds}) {
    stages = Latest(loops, dependencies, tighten(loops, dependencies, earliest, std::move(stages)));
  }
  for (size_t i = 0; i < stages.size(); ++i) loops.operations[i].stage = stages[i];
}

}  // namespace pullback::internal
