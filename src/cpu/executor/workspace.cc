#include "cpu/executor/workspace.h"

#include <algorithm>

#include "base/round_up.h"
#include "base/saturate.h"
#include "cpu/machine.h"
#include "graph/control_flow.h"

namespace pullback::internal {

Workspace::Workspace(const Plan& plan, int lanes)
    : plan(plan),
      cursors(plan.uses_threads && plan.parts.empty() ? lanes : 1),
      done(cursors.size() > 1 ? plan.linked_phases : 0),
      slots_(plan.first_constant_slot() + plan.constants.size()),
      working_bytes_(BytesOfArenaAndScratch()),
      own_bytes_(static_cast<int64_t>(2 * sizeof(Workspace) + cursors.size() * sizeof(Cursor) +
                                      done.size() * sizeof(DoneTasks) +
                                      slots_.size() * sizeof(void*))) {
  Set(kKeySlot, &key);
  for (size_t slot = plan.first_constant_slot(); const TensorPtr& constant : plan.constants) {
    Set(slot++, constant->data());
  }
  for (const Callout* callout : plan.control_flow) AddNested(*callout, lanes);
  int64_t largest_part = 0;
  for (const Part& part : plan.parts) {
    const Workspace& inner = *parts.emplace_back(std::make_unique<Workspace>(*part.plan, lanes));
    largest_part = std::max(largest_part, inner.working_bytes_);
    own_bytes_ += inner.own_bytes_;
  }
  working_bytes_ = SaturatingAdd(working_bytes_, largest_part);
}

int64_t Workspace::BytesOfArenaAndScratch() const {
  const int64_t lanes = plan.parts.empty() ? std::ssize(cursors) : 0;
  return SaturatingAdd(plan.arena_bytes, SaturatingMul(lanes, plan.summary.scratch_bytes));
}

void Workspace::AddNested(const Callout& callout, int lanes) {
  Nested& inner = nested.emplace_back();
  for (const auto& subplan : callout.subplans) {
    for (int lane = 0; lane < (subplan->rows_apart ? lanes : 1); ++lane) {
      const Workspace& added = *inner.subplans.emplace_back(
          std::make_unique<Workspace>(*subplan, lane == 0 ? lanes : 1));
      working_bytes_ = SaturatingAdd(working_bytes_, added.working_bytes_);
      own_bytes_ += added.own_bytes_;
    }
  }
  const size_t carries = CarryCount(*callout.op, callout.attributes, callout.results);
  for (size_t k = 0; k < carries; ++k) {
    const bool in_place = FindOverwrite(callout.overwrites, k) != nullptr;
    inner.spare_carries.push_back({in_place ? 0 : RoundUp(callout.bytes[k], kCacheLine)});
    working_bytes_ = SaturatingAdd(working_bytes_, inner.spare_carries.back().bytes);
  }
}

void Workspace::Place(std::byte* working_memory) {
  if (slots_[kArenaSlot] == working_memory) return;
  Set(kArenaSlot, working_memory);
  Set(kScratchSlot, working_memory + plan.arena_bytes);
  std::byte* next = working_memory + BytesOfArenaAndScratch();
  for (Nested& inner : nested) {
    for (const auto& subplan : inner.subplans) {
      subplan->Place(std::exchange(next, next + subplan->working_bytes_));
    }
    for (auto& [bytes, data] : inner.spare_carries) data = std::exchange(next, next + bytes);
  }
  for (const auto& part : parts) part->Place(next);
}

}  // namespace pullback::internal
