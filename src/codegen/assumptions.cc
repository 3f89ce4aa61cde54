#include "codegen/assumptions.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "codegen/arithmetic.h"
#include "codegen/lanes.h"
#include "graph/builder.h"
#include "ops/hopes.h"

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
bool Keeps(Expr x) {
  const Statement& s = x.statement();
  return s.op == Op::kMulAdd || s.op == Op::kBroadcast || IsApplied(s, kAdd) ||
         IsApplied(s, kSub) || IsApplied(s, kMul) || OppositeOf(x).ok();
}

bool IsFiniteConstant(Expr x) {
  return x.is_constant() && Equals(x * 0, 0) == x.builder->Bits(kBool, 1);
}

// For each statement from `first` on that is needed, the last such that it would keep from being
// finite.
class Heirs {
 public:
  Heirs(CodeBuilder& builder, std::span<const int> needed, int first)
      : first_(first), last_(builder.size() - first, kAbsent) {
    for (const int index : needed) {
      if (index >= first) last_[index - first] = index;
    }
    for (int index = builder.size() - 1; index >= first; --index) {
      const int heir = last_[index - first];
      if (heir == kAbsent) continue;
      const bool keeps = Keeps({&builder, index}) && builder[index].op != Op::kBroadcast;
      for (const int operand : builder[index].operands) {
        if (operand < first) continue;
        last_[operand - first] = std::max(last_[operand - first], keeps ? heir : operand);
      }
    }
  }

  // An earlier statement counts as needed.
  int Of(int index) const { return index < first_ ? index : last_[index - first_]; }

 private:
  int first_;
  std::vector<int> last_;
};

// Many values have one heir. What only its check needs of a derivative is not computed: where that
// would overflow, the derivative is right and need not be NaN.
std::vector<Assumed> CheaperChecks(std::vector<Assumed> pending, const Heirs& heirs) {
  std::vector<Assumed> checks;
  absl::flat_hash_set<std::pair<int, int>> seen;
  while (!pending.empty()) {
    const auto [x, lanes] = pending.back();
    pending.pop_back();
    if (!seen.emplace(x.index, lanes).second || IsFiniteConstant(x)) continue;
    if (const int heir = heirs.Of(x.index); heir != kAbsent) {
      checks.push_back({{x.builder, heir}, lanes});
    } else if (!Keeps(x) || !x.builder->IsOfDerivative(x)) {
      checks.push_back({x, lanes});
    } else {
      for (int i = 0; i < 3 && x.statement().operands[i] != kAbsent; ++i) {
        pending.push_back({x.operand(i), x.operand(i).is_vector() ? lanes : 1});
      }
    }
  }
  return checks;
}

}  // namespace

bool Vanishes(Expr a, Expr b) {
  CodeBuilder& builder = *a.builder;
  if (!builder.hopeful || !IsFloat(a.dtype()) || (!IsZero(a) && !IsZero(b))) return false;
  if (a.is_constant() && b.is_constant()) return false;
  for (const Expr factor : {a, b}) {
    if (factor.is_constant() && !IsFiniteConstant(factor)) return false;
  }
  for (const Expr factor : {a, b}) {
    if (!factor.is_constant()) builder.AssumeFinite(IsZero(factor) ? factor.operand(0) : factor);
  }
  return true;
}

Expr Hoped(const Node& node, Expr a, Expr b, Expr c) {
  CodeBuilder& builder = *a.builder;
  const auto if_finite = [&](Expr x) {
    if (x.is_constant()) return Expr();
    builder.AssumeFinite(x);
    return x;
  };
  if (!builder.hopeful) return {};
  if (node.op->primitive == kMulOrZero && node.origin->derivative && IsFloat(a.dtype())) {
    const bool folds = !std::isnan(NumberOf(a)) || !std::isnan(NumberOf(b));
    return folds ? Expr() : if_finite(a * b);
  }
  if (node.op->primitive != kWhere || !std::isnan(NumberOf(a))) return {};
  switch (HopeOf(node.attributes)) {
    case Hope::kHolds: builder.Assume(a); return b;
    case Hope::kFinite: return if_finite(NumberOf(c) == 0 ? b : c);
    default: return {};
  }
}

// From the latest to the earliest, since a check also serves for much of what went into its value.
void CheckFinite(std::vector<Assumed> assumed, std::span<const int> needed, int first) {
  const Heirs heirs(*assumed[0].value.builder, needed, first);
  assumed = CheaperChecks(std::move(assumed), heirs);
  std::ranges::sort(assumed, std::greater(),
                    [](const Assumed& a) { return std::pair(a.value.index, a.lanes); });
  absl::flat_hash_map<int, int> covered;
  std::map<std::pair<DType, int>, Exprs> checked;
  for (const auto& [value, lanes] : assumed) {
    if (covered[value.index] >= lanes) continue;
    checked[{value.dtype(), lanes}].push_back(value);
    for (Exprs pending = {value}; !pending.empty();) {
      const Expr x = pending.back();
      pending.pop_back();
      if (std::exchange(covered[x.index], std::max(covered[x.index], lanes)) >= lanes) continue;
      for (int i = 0; i < 3 && Keeps(x); ++i) {
        if (x.statement().operands[i] != kAbsent) pending.push_back(x.operand(i));
      }
    }
  }
  // A sum that overflows only sends the run the careful way.
  for (auto& [kind, values] : checked) {
    std::ranges::reverse(values);
    const Expr total = Reduce(kSum, values);
    const Expr sum = total - total;
    const Override active(sum.builder->active, kind.second);
    sum.builder->Assume(Not(Compute(kNotEqual, sum, sum)));
  }
}

}  // namespace pullback::internal::codegen
