#include "cpu/lower/lower_window_sums.h"

#include <algorithm>

#include "cpu/kernels/channel_product.h"
#include "cpu/lower/lowerings.h"
#include "graph/function.h"
#include "ops/array/reduction.h"

namespace pullback::internal {
namespace {

using enum Primitive;

bool AreWindows(const Function& function, ValueId id) {
  const Node& node = function.nodes[id.node];
  return node.op->primitive == kWindows ||
         (IsView(node.op->primitive) && AreWindows(function, node.operands[0]));
}

// The channels go across the lanes.
bool KeepsChannels(const Function& function, const Node& sum, const Node& product) {
  const Shape& shape = product.types[0].shape;
  const auto has_channels = [&](ValueId id) {
    const Shape& own = function.TypeOf(id).shape;
    return !own.empty() && own.back() == shape.back();
  };
  return std::ranges::all_of(product.operands, has_channels) && shape.back() != 1 &&
         ElementCount(shape) != 0 && !Reduction(shape, sum.attributes).reduces(shape.size() - 1);
}

View WithoutChannels(View view) {
  view.shape.pop_back();
  view.strides.pop_back();
  return view;
}

// Takes the innermost of the loops before `end` that passes the test, or else adds one that runs
// once, and puts it at `end` − 1. Gives that position.
size_t MoveInward(Operation& operation, size_t end, absl::FunctionRef<bool(size_t)> suits) {
  size_t found = end;
  for (size_t loop = 0; loop < end; ++loop) found = suits(loop) ? loop : found;
  const auto move = [&](Extents& values, int64_t otherwise) {
    if (found == end) {
      values.insert(values.begin() + end, otherwise);
    } else {
      std::rotate(values.begin() + found, values.begin() + found + 1, values.begin() + end);
    }
  };
  move(operation.loops, 1);
  for (Access& access : operation.arrays) move(access.strides, 0);
  return found == end ? end : end - 1;
}

// If the innermost loop sums and so does the one around it, the kernel runs both.
void FoldRuns(Operation& operation) {
  operation.parameters = {1};
  const size_t count = operation.loops.size();
  const auto sums = [&](size_t loop) { return operation.arrays[0].strides[loop] == 0; };
  if (count < 3 || !sums(count - 1) || !sums(count - 2)) return;
  const size_t loop = count - 2;
  const auto ascends = [&](const Access& access) { return access.strides[loop] >= 0; };
  if (!std::ranges::all_of(operation.arrays, ascends)) return;
  const int64_t runs = operation.loops[loop];
  operation.parameters = {runs, operation.arrays[1].strides[loop],
                          operation.arrays[2].strides[loop]};
  operation.loops.erase(operation.loops.begin() + loop);
  for (Access& access : operation.arrays) {
    access.reach = (runs - 1) * access.strides[loop];
    access.strides.erase(access.strides.begin() + loop);
  }
}

// The loops of the kernel, and those around it, for views of one shape.
Operation ProductLoops(const View& result, const View& windows, const View& factors) {
  Operation operation = LoopsOver(
      std::array{WithoutChannels(result), WithoutChannels(windows), WithoutChannels(factors)});
  FoldRuns(operation);
  const auto stays = [&](size_t array, size_t loop) {
    return operation.arrays[array].strides[loop] == 0;
  };
  const size_t inner =
      MoveInward(operation, operation.loops.size(), [&](size_t loop) { return stays(0, loop); });
  MoveInward(operation, inner, [&](size_t loop) { return !stays(0, loop) && stays(2, loop); });
  operation.loops.push_back(result.shape.back());
  for (Access& access : operation.arrays) access.strides.push_back(1);
  return operation;
}

}  // namespace

std::vector<bool> FindWindowTerms(const Function& function) {
  const std::vector<int> uses = CountUses(function);
  std::vector<bool> are_terms(function.nodes.size());
  for (const Node& sum : function.nodes) {
    if (sum.op->primitive != kSum || !IsFloat(sum.types[0].dtype)) continue;
    const int index = sum.operands[0].node;
    const Node& product = function.nodes[index];
    if (product.op->primitive != kMul || uses[index] != 1) continue;
    are_terms[index] = std::ranges::any_of(product.operands,
                                           [&](ValueId id) { return AreWindows(function, id); }) &&
                       KeepsChannels(function, sum, product);
  }
  return are_terms;
}

View LowerWindowSum(LoopBuilder& builder, const Extents& terms, const View& a, const View& b) {
  const size_t last = terms.size() - 1;
  const auto spread = [&](const View& view) {
    return builder.WithUnitStride({BroadcastMap(view, terms), view.buffer}, last);
  };
  const View windows = spread(a.size() >= b.size() ? a : b);
  const View factors = spread(a.size() >= b.size() ? b : a);
  const Extents kept = ToExtents(Reduction(ToShape(terms), builder.node->attributes).KeptShape());
  const bool in_place = builder.destination && builder.destination->strides.back() == 1;
  const View result = in_place ? *builder.destination : AllocateResult(builder);
  const DType dtype = builder.DTypeOf(result);
  Operation operation = ProductLoops(
      {BroadcastMap(ReshapeMap(result, kept).value(), terms), result.buffer}, windows, factors);
  operation.kind = Operation::Kind::kProduct;
  operation.name = "ChannelProduct";
  operation.kernel = FindChannelProduct(builder.set(), dtype);
  operation.nanoseconds = kPassesToMultiplyAdd * NanosecondsToStream(ElementCount(terms), dtype);
  ChooseSplit(operation, operation.loops.size() - 1);
  const bool tiles_meet = operation.arrays[0].strides[operation.split] == 0 && operation.rows() > 1;
  if (tiles_meet && !in_place) {
    builder.AddWithPartials(std::move(operation), kSum, result);
  } else {
    if (tiles_meet) operation.split = operation.loops.size() - 1;
    builder.Add(std::move(operation));
  }
  return result;
}

}  // namespace pullback::internal
