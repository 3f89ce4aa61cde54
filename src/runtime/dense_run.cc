#include "runtime/dense_run.h"

#include <array>

#include "base/error.h"
#include "pullback/routine.h"

namespace pullback {
namespace internal {
namespace {

constexpr int64_t kStackBytes = 63 << 10;
constexpr int kMostSlots = 128;

bool FitsOnStack(const Plan& plan) {
  return plan.arena_bytes + plan.summary.scratch_bytes <= kStackBytes &&
         plan.first_constant_slot() + std::ssize(plan.constants) <= kMostSlots;
}

MutableTensorView DenseView(const Type& type, const void* data) {
  const Extents shape = ToExtents(type.shape);
  return {type.dtype, const_cast<void*>(data), shape, RowMajorStrides(shape)};
}

}  // namespace

DenseRun::DenseRun(std::shared_ptr<const ProgramVariants> variants)
    : variants_(std::move(variants)), first_(variants_->For(nullptr)), plan_(first_->DensePlan()) {
  Require(first_->signature().HasFixedShapes(), "a Routine cannot have named dimensions");
  if (plan_ != nullptr && FitsOnStack(*plan_)) only_code_ = OnlyCodeOf(*plan_);
}

void DenseRun::Run(std::span<const void* const> inputs, std::span<void* const> outputs) const {
  const Signature& signature = first_->signature();
  if (inputs.size() != signature.inputs.size() || outputs.size() != signature.outputs.size()) {
    Fail("the routine has ", signature.inputs.size(), " inputs and ", signature.outputs.size(),
         " outputs, not ", inputs.size(), " and ", outputs.size());
  }
  only_code_ != nullptr ? RunOnStack(inputs, outputs) : RunInWorkspace(inputs, outputs);
}

void DenseRun::RunOnStack(std::span<const void* const> inputs,
                          std::span<void* const> outputs) const {
  static const std::stop_token kNever;
  alignas(64) std::array<std::byte, kStackBytes> memory;
  std::array<const void*, kMostSlots> slots;
  std::byte* const scratch = memory.data() + plan_->arena_bytes;
  slots[kArenaSlot] = memory.data();
  int slot = kFirstInputSlot;
  // As one loop, or the compiler would call memcpy twice for a few words.
  for (size_t i = 0; i < inputs.size() + outputs.size(); ++i) {
    slots[slot++] = i < inputs.size() ? inputs[i] : outputs[i - inputs.size()];
  }
  for (const TensorPtr& constant : plan_->constants) slots[slot++] = constant->data();
  only_code_->code->Run(
      {.slots = reinterpret_cast<std::byte* const*>(const_cast<void* const*>(slots.data())),
       .scratch = scratch,
       .locals = scratch + only_code_->locals,
       .frame = scratch + only_code_->frame,
       .rows = plan_->stages[0].passes[0].rows,
       .stop = &kNever});
}

void DenseRun::RunInWorkspace(std::span<const void* const> inputs,
                              std::span<void* const> outputs) const {
  const Signature& signature = first_->signature();
  absl::InlinedVector<Feed, 8> feeds;
  for (const NamedType& input : signature.inputs) {
    feeds.emplace_back(input.name, DenseView(input.type, inputs[feeds.size()]));
  }
  absl::InlinedVector<MutableTensorView, 8> views;
  for (const Type& type : signature.outputs) {
    views.push_back(DenseView(type, outputs[views.size()]));
  }
  variants_->On(nullptr,
                [&](const CompiledProgram& program) { program.RunInto(feeds, views, {}); });
}

}  // namespace internal

absl::Status Routine::Run(absl::Span<const void* const> inputs,
                          absl::Span<void* const> outputs) const {
  return internal::CatchErrors([&] {
    if (!run_) internal::Fail("the routine has been moved from");
    run_->Run({inputs.data(), inputs.size()}, {outputs.data(), outputs.size()});
  });
}

}  // namespace pullback
