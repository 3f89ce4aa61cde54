#include "cpu/plan_size.h"

#include "absl/container/flat_hash_set.h"
#include "base/round_up.h"
#include "cpu/machine.h"
#include "graph/function.h"

namespace pullback::internal {
namespace {

// With its attributes, shapes and their blocks of the heap.
constexpr int64_t kBytesPerNode = 512;
// The first block of a std::deque and its map.
constexpr int64_t kBytesOfDeque = 608;

int64_t Block(size_t bytes) {
  return bytes == 0 ? 0 : RoundUp(static_cast<int64_t>(bytes) + 16, 16);
}

template <typename List>
int64_t BlockOf(const List& list) {
  return Block(list.capacity() * sizeof(typename List::value_type));
}

int64_t SizeOf(const emit::MachineCode& code) {
  return Block(sizeof(code)) + kBytesOfDeque + Block(code.helpers.size() * sizeof(emit::Helper)) +
         BlockOf(code.failures) + (code.careful ? SizeOf(*code.careful) : 0);
}

int64_t SizeOf(const Callout& callout) {
  int64_t nodes = 1 + std::ssize(callout.addresses);
  for (const auto& [name, attribute] : callout.attributes) {
    if (KindOf(attribute) != AttributeKind::kGraph) continue;
    AnyNode(*std::get<FunctionPtr>(attribute), [&](const Node&) { return ++nodes == 0; });
  }
  int64_t bytes = nodes * kBytesPerNode;
  for (const auto& subplan : callout.subplans) bytes += internal::SizeOf(*subplan);
  return bytes;
}

int64_t SizeOf(const Pass& pass) {
  int64_t bytes = BlockOf(pass.instructions);
  for (const Instruction& instruction : pass.instructions) {
    bytes += BlockOf(instruction.outer_loops) + BlockOf(instruction.failure);
    if (instruction.callout) bytes += SizeOf(*instruction.callout);
    if (const auto& emitted = instruction.emitted) {
      bytes += Block(sizeof(Emitted)) + BlockOf(emitted->parts) + BlockOf(emitted->bases) +
               SizeOf(*emitted->code) / emitted->code.use_count();
    }
  }
  return bytes;
}

int64_t SizeOf(const PlanSummary& summary) {
  int64_t bytes = BlockOf(summary.groups);
  for (const GroupSummary& group : summary.groups) {
    bytes += BlockOf(group.ops) + BlockOf(group.reads) + BlockOf(group.sources);
    for (const std::string& source : group.sources) bytes += BlockOf(source);
  }
  return bytes;
}

}  // namespace

int64_t SizeOf(const Plan& plan) {
  int64_t bytes = Block(sizeof(plan)) + BlockOf(plan.stages) + BlockOf(plan.parts) +
                  BlockOf(plan.packed) + BlockOf(plan.constants) + SizeOf(plan.summary) +
                  static_cast<int64_t>(plan.pages.bytes());
  for (const Stage& stage : plan.stages) {
    bytes += BlockOf(stage.passes) + BlockOf(stage.awaited);
    for (const Pass& pass : stage.passes) bytes += SizeOf(pass);
  }
  absl::flat_hash_set<const Plan*> counted;
  for (const Part& part : plan.parts) {
    bytes += BlockOf(part.key) + BlockOf(part.arrays);
    if (counted.insert(part.plan.get()).second) bytes += SizeOf(*part.plan);
  }
  for (const Packed& packed : plan.packed) bytes += BlockOf(packed.recipe);
  for (const TensorPtr& constant : plan.constants) {
    bytes += Block(sizeof(Tensor)) + Block(constant->byte_size() + kCacheLine);
  }
  return bytes;
}

}  // namespace pullback::internal
