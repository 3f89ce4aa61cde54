// The figures are for one vector on AMD Zen 5, with its operands in L1. As with the kernels' own
// estimates, one of fewer than 64 bytes counts for that much less.
#include "cpu/schedule/nest_cost.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "codegen/functions.h"
#include "codegen/rows.h"

namespace pullback::internal {
namespace {

using enum Primitive;

constexpr double kToStart = 10;
constexpr double kPerInnerLoop = 0.7;
constexpr double kPerKernelRow = 1.5;
constexpr double kPerAdjacentAccess = 0.25;
// These bring their lanes together by a few shuffles, by a transposition, or one by one.
constexpr double kPerShortRowAccess = 1;
constexpr double kPerTransposedAccess = 1.5;
constexpr double kPerLoneElement = 0.4;
constexpr double kToSumLanes = 1.5;

// Each step of a sum waits for the one before.
double LatencyOfSum(Primitive reduction) {
  return reduction == kMax || reduction == kMin ? 2.5 : 1;
}

double CostOfAccess(int64_t stride, size_t columns, int lanes) {
  if (stride == 0 || stride == 1) return kPerAdjacentAccess;
  if (stride > 0 && stride <= codegen::kLongestShortRow) return kPerShortRowAccess;
  return columns > 2 ? kPerTransposedAccess : kPerLoneElement * lanes;
}

double CostOfFormula(const Loops& loops, const NestMember& member, int lanes) {
  const Primitive primitive = loops.operations[member.operation].computes;
  if (primitive == kPow && loops.buffers[member.arrays[2].buffer].home == Home::kConstant) return 3;
  if (primitive == kBroadcast) return 0;
  if (primitive == kGatherRows) return 0.15 * lanes;
  if (primitive == kScatterAddRows) return 0.4 * lanes;
  const bool is_exponential = primitive == kExp || primitive == kExpm1 || primitive == kTanh ||
                              primitive == kSigmoid || primitive == kErf || primitive == kErfc;
  if (codegen::IsWrittenOut(primitive)) return is_exponential ? 3 : 7;
  if (TraitsOf(primitive).costly) return 15;
  return primitive == kDiv || primitive == kSqrt ? 1.2 : 0.12;
}

}  // namespace

bool StaysInNest(const Buffer& buffer, absl::FunctionRef<bool(int)> is_member) {
  return buffer.home == Home::kScratch && std::ranges::all_of(buffer.writers, is_member) &&
         std::ranges::all_of(buffer.readers, is_member);
}

double CostOfNest(const Loops& loops, const Nest& nest, absl::FunctionRef<bool(int)> is_member) {
  const size_t lane_axis = nest.domain.size() - 1;
  double per_vector = 0;
  double latency = 0;
  double per_inner_loop = kPerInnerLoop;
  absl::flat_hash_set<std::pair<int, int64_t>> accessed;
  for (const NestMember& member : nest.members) {
    const Primitive computes = loops.operations[member.operation].computes;
    per_vector += static_cast<double>(ElementCount(member.unrolled)) *
                  CostOfFormula(loops, member, nest.dialect.lanes);
    for (const Access& access : member.arrays) {
      if (StaysInNest(loops.buffers[access.buffer], is_member)) continue;
      const int64_t stride = access.strides[lane_axis];
      const bool sums = stride == 0 && &access == member.arrays.data();
      if (sums && computes != kScatterAddRows) latency = std::max(latency, LatencyOfSum(computes));
      const std::vector<int64_t> offsets = UnrolledOffsets(access, member.unrolled);
      for (const int64_t offset : offsets) {
        if (!accessed.emplace(access.buffer, offset).second) continue;
        if (sums) per_inner_loop += kToSumLanes;
        per_vector += CostOfAccess(stride, offsets.size(), nest.dialect.lanes);
      }
    }
  }
  const int64_t inner_loops = ElementCount(nest.domain) / nest.domain.back();
  const auto vectors = static_cast<double>(DivideUp(nest.domain.back(), nest.dialect.lanes));
  const double width =
      static_cast<double>(nest.dialect.lanes * SizeOf(nest.dialect.widest)) / kCacheLine;
  return kToStart + static_cast<double>(inner_loops) *
                        (per_inner_loop + width * vectors * std::max(per_vector, latency));
}

double CostOfKernels(const Loops& loops, const Nest& nest) {
  double total = 0;
  for (const NestMember& member : nest.members) {
    const Operation& operation = loops.operations[member.operation];
    const auto inner = std::find_if(operation.loops.rbegin(), operation.loops.rend(),
                                    [](int64_t extent) { return extent > 1; });
    const int64_t rows =
        ElementCount(operation.loops) / (inner == operation.loops.rend() ? 1 : *inner);
    total += operation.nanoseconds +
             (operation.computes == kBatchMatMul ? 0.5 : kPerKernelRow) * static_cast<double>(rows);
  }
  return total;
}

}  // namespace pullback::internal
