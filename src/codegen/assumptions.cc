#include "codegen/assumptions.h"

#include <algorithm>
#include <map>

#include "codegen/arithmetic.h"
#include "codegen/lanes.h"

namespace pullback::internal::codegen {
namespace {

using enum Primitive;

bool IsApplied(const Statement& s, Primitive primitive) {
  return s.op == Op::kApply && s.primitive == primitive;
}

// A constant 0, or a product with one, which is kept for the sign of its zero.
bool IsZero(Expr x) {
  if (x.lane != kAbsent || x.is_vector()) return false;
  return NumberOf(x) == 0 || (IsApplied(x.statement(), kMul) && NumberOf(x.operand(1)) == 0);
}

// Whether a lane of the result is finite only if that lane of each operand is.
bool KeepsWhatIsNotFinite(const Statement& s) {
  return s.op == Op::kMulAdd || s.op == Op::kBroadcast || IsApplied(s, kAdd) ||
         IsApplied(s, kSub) || IsApplied(s, kMul);
}

}  // namespace

bool Vanishes(Expr a, Expr b) {
  CodeBuilder& builder = *a.builder;
  if (!builder.hopeful || !IsFloat(a.dtype()) || (!IsZero(a) && !IsZero(b))) return false;
  if (a.is_constant() && b.is_constant()) return false;
  for (const Expr factor : {a, b}) {
    if (factor.is_constant() && Equals(factor * 0, 0) != builder.Bits(kBool, 1)) return false;
  }
  for (const Expr factor : {a, b}) {
    if (!factor.is_constant()) builder.AssumeFinite(IsZero(factor) ? factor.operand(0) : factor);
  }
  return true;
}

// From the latest to the earliest, since a check also serves for much of what went into its value.
void CheckFinite(std::vector<std::pair<Expr, int>> assumed) {
  std::ranges::sort(assumed, std::greater(), [](const auto& entry) { return entry.first.index; });
  absl::flat_hash_map<int, int> covered;
  std::map<std::pair<DType, int>, Exprs> checked;
  for (const auto& [value, lanes] : assumed) {
    if (covered[value.index] >= lanes) continue;
    checked[{value.dtype(), lanes}].push_back(value);
    for (Exprs pending = {value}; !pending.empty();) {
      const Expr x = pending.back();
      pending.pop_back();
      if (std::exchange(covered[x.index], std::max(covered[x.index], lanes)) >= lanes) continue;
      if (const Expr opposite = OppositeOf(x); opposite.ok()) pending.push_back(opposite);
      for (int i = 0; i < 3 && KeepsWhatIsNotFinite(x.statement()); ++i) {
        if (x.statement().operands[i] != kAbsent) pending.push_back(x.operand(i));
      }
    }
  }
  // A sum that overflows only sends the run the careful way.
  for (auto& [kind, values] : checked) {
    std::ranges::reverse(values);
    Expr sum = values[0];
    for (const Expr value : std::span(values).subspan(1)) sum = sum + value;
    sum = sum - sum;
    sum.builder->Effect(
        {.op = Op::kFailIf, .active = static_cast<int8_t>(kind.second), .number = kHopeFailed},
        Compute(kNotEqual, sum, sum));
  }
}

}  // namespace pullback::internal::codegen
