#include <cstring>

#include "cpu/kernels/attention.h"
#include "cpu/lower/lowerings.h"

namespace pullback::internal {

absl::InlinedVector<View, 1> LowerAttention(LoopBuilder& builder, std::span<const View> operands) {
  const Node& node = *builder.node;
  const DType dtype = node.types[0].dtype;
  const bool backward = node.types.size() == 3;
  const bool has_bias = operands.size() > (backward ? 5U : 3U);
  const AttentionSizes sizes = {.queries = operands[0].shape[1],
                                .keys = operands[1].shape[1],
                                .depth = operands[0].shape[2],
                                .value_depth = operands[2].shape[2],
                                .parts = node.attributes.Int("parts"),
                                .causal = node.attributes.Bool("causal") ? 1 : 0,
                                .key_repeats = node.attributes.Int("key_repeats"),
                                .key_count = operands[1].shape[0],
                                .bias_repeats = node.attributes.Int("bias_repeats"),
                                .bias_count = has_bias ? operands.back().shape[0] : 0,
                                .bias_blocks = has_bias ? operands.back().shape[1] : 0};
  const int64_t heads = operands[0].shape[0];
  const int64_t terms =
      (backward ? 3 * sizes.depth + sizes.value_depth : sizes.depth) + sizes.value_depth;
  Operation operation = {
      .kind = Operation::Kind::kProduct,
      .kernel = FindAttention(builder.set(), dtype, backward),
      .loops = {heads * sizes.parts},
      .result_count = node.types.size() + 1,
      .nanoseconds = NanosecondsToStream(heads * sizes.queries * sizes.keys, dtype) *
                     (kPassesToMultiplyAdd * static_cast<double>(terms) + kPassesOfCostlyFunction)};
  static_assert(sizeof(sizes) <= sizeof(operation.parameters));
  std::memcpy(operation.parameters.data(), &sizes, sizeof(sizes));

  const auto add = [&](const View& view) {
    operation.arrays.push_back({view.buffer, view.offset, {0}});
  };
  absl::InlinedVector<View, 1> results;
  for (size_t i = 0; i < node.types.size(); ++i) {
    add(results.emplace_back(AllocateResult(builder, i)));
  }
  const View working = builder.Allocate(dtype, {AttentionWorkingSpace(sizes)}, Home::kScratch);
  builder.loops.buffers[working.buffer].working = true;
  add(working);
  for (const View& operand : operands) add(builder.Dense(operand));
  builder.Add(std::move(operation));
  return results;
}

}  // namespace pullback::internal
