#pragma once

#include <optional>
#include <span>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "cpu/loops.h"
#include "cpu/target.h"
#include "ops/array/view_map.h"

namespace pullback::internal {

// Where the elements of a value lie.
struct View : IndexMap {
  int64_t size() const { return ElementCount(shape); }

  int buffer = -1;
};

// The steps that the lowerings of all primitives share.
class LoopBuilder {
 public:
  explicit LoopBuilder(Target target) : target_(std::move(target)) {}

  const InstructionSet& set() const { return target_.set; }
  bool emits() const { return target_.emits; }
  bool rounds_factors() const { return target_.rounds_factors; }
  DType DTypeOf(const View& view) const { return loops.buffers[view.buffer].dtype; }

  // A dense array in a new buffer.
  View Allocate(DType dtype, const Extents& shape, Home home = Home::kArena, int index = 0);
  // `value` is a scalar, or has the given shape.
  View Constant(TensorPtr value, const Extents& shape);

  void Copy(const View& from, const View& to, Operation::Kind kind = Operation::Kind::kMap);
  // These copy only where the view does not fit already.
  View Dense(const View& view);
  View WithUnitStride(const View& view, size_t axis);

  // Adds the operation for the current node.
  void Add(Operation operation);
  // For an operation that reduces its split loop into the dense `result`: each chunk gets a result
  // of its own, and a second operation combines those in a fixed order.
  void AddWithPartials(Operation operation, Primitive reduction, const View& result);

  Loops loops;
  const Node* node = nullptr;
  std::optional<View> destination;  // Where the node's result is wanted, if its kernel can oblige.

 private:
  Target target_;
  absl::flat_hash_map<std::tuple<int, int64_t, Extents, Extents>, View> copies_;
};

// Adds an operation to the writers and readers of its buffers.
void NoteUses(Loops& loops, int index);

// The axes from the outermost in memory to the innermost. Those that only repeat keep their places.
Extents MemoryOrder(const View& view);
// Axis i of the result is axis order[i] of the view. Unpermuted undoes that.
View Permuted(View view, const Extents& order);
View Unpermuted(View view, const Extents& order);

// An operation over views of one shape, in as few loops as their strides allow.
Operation LoopsOver(std::span<const View> arrays);

// Reorders the loops, the split included: loop i of the result is loop order[i].
void ReorderLoops(Operation& operation, const Extents& order);

// Splitting the outermost loop lets an operation fuse with its neighbours. Where that loop is too
// short to share a large job among threads, this picks another of the first `candidates`.
void ChooseSplit(Operation& operation, size_t candidates);

// The loops of a large job over a few examples are long enough to split only within an example,
// where nothing fuses. This many parts of each example's `rows` can join the loop over the
// examples.
int64_t PartsOfFewExamples(int64_t examples, int64_t rows, int64_t elements);

// The cost of one pass through the cache.
inline double NanosecondsToStream(int64_t elements, DType dtype) {
  return kNanosecondsPerLineOfPass * static_cast<double>(elements * SizeOf(dtype)) / kCacheLine;
}

}  // namespace pullback::internal
