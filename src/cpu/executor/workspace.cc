#include "cpu/executor/workspace.h"

#include <cstring>

#include "base/memory.h"
#include "base/saturate.h"
#include "graph/control_flow.h"

namespace pullback::internal {

void Workspace::Free::operator()(std::byte* memory) const { FreeAligned(memory); }

Workspace::Workspace(const Plan& plan, int lanes)
    : plan(plan),
      cursors(plan.uses_threads ? lanes : 1),
      bytes_(SaturatingAdd(plan.arena_bytes,
                           SaturatingMul(std::ssize(cursors), plan.summary.scratch_bytes))),
      memory_(AllocateAligned(bytes_)),
      slots_(plan.first_constant_slot() + plan.constants.size()) {
  // What the process has kept there before is none of the program's business.
  if (plan.leaves_unwritten) std::memset(memory_.get(), 0, bytes_);
  Set(kArenaSlot, memory_.get());
  Set(kScratchSlot, memory_.get() + plan.arena_bytes);
  Set(kKeySlot, &key);
  for (size_t slot = plan.first_constant_slot(); const TensorPtr& constant : plan.constants) {
    Set(slot++, constant->data());
  }
  for (const Callout* callout : plan.control_flow) {
    Nested& inner = nested.emplace_back();
    for (const auto& subplan : callout->subplans) {
      bytes_ += inner.subplans.emplace_back(std::make_unique<Workspace>(*subplan, lanes))->bytes();
      for (int lane = 1; subplan->rows_apart && lane < lanes; ++lane) {
        bytes_ += inner.subplans.emplace_back(std::make_unique<Workspace>(*subplan, 1))->bytes();
      }
    }
    const size_t carries = CarryCount(*callout->op, callout->attributes, callout->results);
    for (size_t k = 0; k < carries; ++k) {
      const Type& carry = callout->results[k];
      const bool in_place = FindOverwrite(callout->overwrites, k) != nullptr;
      bytes_ += inner.spare_carries
                    .emplace_back(carry.dtype, in_place ? Extents{0} : ToExtents(carry.shape))
                    .byte_size();
    }
  }
}

void Workspace::Touch() {
  std::memset(memory_.get(), 0, scratch(static_cast<int>(cursors.size())) - memory_.get());
  for (Nested& inner : nested) {
    for (const auto& subplan : inner.subplans) subplan->Touch();
  }
}

}  // namespace pullback::internal
