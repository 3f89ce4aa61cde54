#include "runtime/workspace.h"

#include <new>

#include "graph/saturate.h"

namespace pullback::internal {
namespace {

constexpr std::align_val_t kAlignment{64};

size_t CarryCount(const Callout& callout) {
  if (callout.op->primitive == Primitive::kScan) return callout.attributes.Int("carries");
  return callout.op->primitive == Primitive::kWhile ? callout.results.size() : 0;
}

}  // namespace

void Workspace::Free::operator()(std::byte* memory) const { ::operator delete(memory, kAlignment); }

Workspace::Workspace(const Plan& plan, int lanes)
    : plan(plan),
      cursors(plan.uses_threads ? lanes : 1),
      bytes_(SaturatingAdd(plan.summary.arena_bytes,
                           SaturatingMul(std::ssize(cursors), plan.summary.scratch_bytes))),
      memory_(static_cast<std::byte*>(::operator new(bytes_, kAlignment))),
      slots_(plan.first_constant_slot() + plan.constants.size()) {
  Set(kArenaSlot, memory_.get());
  Set(kScratchSlot, memory_.get() + plan.summary.arena_bytes);
  Set(kKeySlot, &key);
  for (size_t slot = plan.first_constant_slot(); const TensorPtr& constant : plan.constants)
    Set(slot++, constant->data());
  for (const Callout* callout : plan.control_flow) {
    Nested& inner = nested.emplace_back();
    for (const auto& subplan : callout->subplans) {
      bytes_ += inner.subplans.emplace_back(std::make_unique<Workspace>(*subplan, lanes))->bytes();
    }
    for (const Type& carry : std::span(callout->results).first(CarryCount(*callout))) {
      bytes_ += inner.spare_carries.emplace_back(carry.dtype, ToExtents(carry.shape)).byte_size();
    }
  }
}

}  // namespace pullback::internal
