// What each linear op does to the masks of its operands.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "autodiff/selection.h"
#include "ops/array/reduction.h"
#include "ops/array/update_rows.h"
#include "ops/array/windows.h"
#include "ops/provenance.h"
#include "pullback/ops/slice.h"

namespace pullback::internal {
namespace {

using enum Primitive;

// A flat side is followed through a product only if that adds up no more terms than this.
constexpr int64_t kMostTermsForFlatMasks = 16;

Value Bool(Builder& builder, bool value) { return Resolve(builder, value, kBool); }
int64_t AxisOf(const MaskedCall& call) {
  return NormalizeAxis(call.node.attributes.Int("axis"), call.operands[0].value.shape());
}

// The op applied to the derivative among its operands, whose masks are the caller's business.
Masked Reapplied(const MaskedCall& call, Masked x, size_t position = 0) {
  Values operands;
  for (const Masked& operand : call.operands) operands.push_back(operand.value);
  operands[position] = x.value;
  x.value = call.Reapply(operands)[0];
  return x;
}

// For an op that moves elements and adds none up. `move` gets the masks that are not uniform.
Masked Moved(const MaskedCall& call, Masked x, absl::FunctionRef<Value(const Mask&)> move) {
  for (Mask& mask : x.masks) mask = mask.IsUniform() ? mask : mask.MovedTo(move(mask));
  return Reapplied(call, std::move(x));
}

// Whether a product with it leaves zeros as they are.
bool IsFiniteNumber(Value slope) {
  if (!Is(slope, kDiv)) return std::isfinite(LiteralOf(slope).value_or(NAN));
  const Value divisor = OperandOf(slope, 1);
  return LiteralOf(OperandOf(slope)) == 1 &&
         (Is(divisor, kDimValue) || std::isnormal(LiteralOf(divisor).value_or(0)));
}

Masked Scaled(const MaskedCall& call, size_t position) {
  const Value factor = call.operands[1 - position].value;
  const Primitive primitive = call.node.op->primitive;
  Masked y = Reapplied(call, call.operands[position].InRank(call.rank()), position);
  if (primitive != kMulOrZero) {
    if (primitive == kDiv || !IsFiniteNumber(factor)) y.MarkUnapplied();
    return y;
  }
  const Zeros zeros = ZerosIn(factor);
  if (zeros == Zeros::kNone) return y;
  Mask mask = Mask::OfFactor(factor, call.rank());
  // In forward mode the product has hidden all that lies behind the factor. To track each of a
  // model's parameters further would cost as much as the derivative.
  mask.brief =
      call.mode == Mode::kForward && zeros == Zeros::kUnknown && mask.hiding == Hiding::kFactor;
  y.Add(mask);
  return y;
}

// Operands that an op merges. The masks that they share go on. Each one's others are applied.
struct Terms {
  Terms(const MaskedCall& call, std::span<const Masked> operands, MaskTest may_be_shared) {
    for (const Masked& operand : operands) {
      terms.push_back(operand.AsTerm().InRank(call.rank()));
    }
    shared = TakeShared(terms, may_be_shared);
    for (Masked& term : terms) {
      own.push_back(term.ExtractLasting(AnyMask));
      values.push_back(term.value);
      if (own.back()) hiding = std::max(hiding, own.back()->hiding);
    }
  }

  bool IsWhole(size_t i) const { return terms[i].kind == Masked::kSome && !own[i]; }
  Value Selected(size_t i) const {
    return own[i] ? own[i]->Condition() : Bool(*values[i].builder(), IsWhole(i));
  }
  Masked Result(Value value, const std::optional<Mask>& mask) const {
    Masked result = {value, Masked::kSome, shared};
    if (mask) result.Add(*mask);
    return result;
  }

  MaskedValues terms;
  std::vector<Mask> shared;
  std::vector<std::optional<Mask>> own;
  Values values;
  Hiding hiding = Hiding::kChoice;
};

Masked Spread(const MaskedCall& call, const Masked& x) {
  Masked y = x.AsTerm().InRank(call.rank());
  y.value = BroadcastIfNeeded(y.value, call.type().shape);
  return y;
}

bool IsNothing(const Masked& x) { return x.AsTerm().kind == Masked::kNothing; }

Masked Added(const MaskedCall& call) {
  if (IsNothing(call.operands[1])) return Spread(call, call.operands[0]);
  if (IsNothing(call.operands[0])) {
    Masked y = Spread(call, call.operands[1]);
    if (call.node.op->primitive == kSub) y.value = -y.value;
    return y;
  }
  const Terms t(call, call.operands, AnyMask);
  return t.Result(call.Reapply(t.values)[0],
                  t.own[0] && t.own[1] ? Either(*t.own[0], *t.own[1]) : std::nullopt);
}

Masked Restricted(const MaskedCall& call, const Masked& x, const Mask& mask) {
  Masked y = Spread(call, x);
  if (y.kind == Masked::kSome) y.Add(mask);
  return y;
}

Masked Chosen(const MaskedCall& call) {
  const Value condition = call.operands[0].value;
  for (const size_t branch : {1, 2}) {
    if (!IsNothing(call.operands[3 - branch])) continue;
    Mask mask = Mask::Of(condition, call.rank(), Hiding::kChoice, Behind::kAnything);
    mask.negated ^= branch == 2;
    return Restricted(call, call.operands[branch], mask);
  }
  const Terms t(call, std::span(call.operands).subspan(1), AnyMask);
  const Value value = Where(condition, t.values[0], t.values[1]);
  if (t.IsWhole(0) && t.IsWhole(1)) return t.Result(value, std::nullopt);
  const Value selected = Where(InRank(condition, call.rank()), t.Selected(0), t.Selected(1));
  return t.Result(value, Mask::Of(selected, call.rank(), t.hiding, Behind::kZero));
}

Masked Concatenated(const MaskedCall& call) {
  if (std::ranges::all_of(call.operands, IsNothing)) {
    return Masked::Nothing(call.builder, call.type());
  }
  const int64_t axis = AxisOf(call);
  const Terms t(call, call.operands, [&](const Mask& mask) { return !mask.VariesAlong(axis); });
  const Value value = call.Reapply(t.values)[0];
  bool whole = true;
  Shape shape(call.rank(), 1);
  for (size_t i = 0; i < t.own.size(); ++i) {
    whole &= t.IsWhole(i);
    for (int64_t k = 0; t.own[i] && k < call.rank(); ++k) {
      if (t.own[i]->VariesAlong(k)) shape[k] = value.dim(k);
    }
  }
  if (whole) return t.Result(value, std::nullopt);
  Values parts;
  for (size_t i = 0; i < t.own.size(); ++i) {
    parts.push_back(Broadcast(t.Selected(i), Replaced(shape, axis, {t.values[i].dim(axis)})));
  }
  return t.Result(value, Mask::Of(Concat(parts, axis), call.rank(), t.hiding, Behind::kZero));
}

// The table's mask is updated as the table is, so that it too costs only the rows.
Masked Written(const MaskedCall& call) {
  const auto arrays = std::span(call.operands).first(2);
  if (std::ranges::all_of(arrays, IsNothing)) return Masked::Nothing(call.builder, call.type());
  const Terms t(call, arrays, [](const Mask& mask) { return !mask.VariesAlong(1); });
  const auto write = [&](Value table, Value rows) {
    return call.Reapply({table, rows, call.operands[2].value})[0];
  };
  const Value value = write(t.values[0], t.values[1]);
  if (t.IsWhole(0) && t.IsWhole(1)) return t.Result(value, std::nullopt);
  const bool by_columns = std::ranges::any_of(
      t.own, [](const std::optional<Mask>& mask) { return mask && mask->VariesAlong(2); });
  const auto selected = [&](size_t i) {
    return BroadcastIfNeeded(t.Selected(i),
                             Replaced(t.values[i].shape(), 2, {by_columns ? value.dim(2) : 1}));
  };
  const Value table = selected(0);
  return t.Result(value, Mask::Of(write(table, selected(1)), 3, t.hiding, Behind::kZero));
}

// Where any element along the axes is selected.
Mask AnyAlong(Mask mask, const Ints& axes) {
  const Value any = Any(mask.Condition(), {axes, true});
  mask.negated = false;
  return mask.MovedTo(any);
}

Masked Summed(const MaskedCall& call) {
  const Shape shape = call.operands[0].value.shape();
  const Reduction reduction(shape, call.node.attributes);
  Ints axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (reduction.reduces(axis)) axes.push_back(axis);
  }
  const auto varies = [&](const Mask& mask) { return mask.VariesAlong(axes); };
  call.operands[0].Apply(varies);
  Masked x = call.operands[0];
  if (const std::optional<Mask> mask = x.Extract(varies)) x.masks.push_back(AnyAlong(*mask, axes));
  for (Mask& mask : x.masks) mask = mask.Reshaped(reduction.KeptShape(), call.type().shape);
  return Reapplied(call, std::move(x));
}

// Which results the selected elements reach: the op on ones for those, and zeros for the others.
// `full` has the axes that the op needs spelled out.
Mask Reach(Value x, const std::optional<Mask>& mask, const Ints& full,
           absl::FunctionRef<Value(Value ones)> op) {
  const Value selected = InRank(mask ? mask->Condition() : Bool(*x.builder(), true), x.rank());
  Shape shape = selected.shape();
  for (const int64_t axis : full) shape[axis] = x.dim(axis);
  const Value reached = Nonzero(op(Broadcast(Cast(selected, kFloat32), shape)));
  return Mask::Of(reached, reached.rank(), mask ? mask->hiding : Hiding::kChoice, Behind::kZero);
}

// For an op that adds elements into zeros along `axes`, which become one.
Masked Scattered(const MaskedCall& call, const Ints& axes, const Ints& full,
                 std::optional<Hiding> gaps = Hiding::kChoice) {
  Masked x = call.operands[0];
  const std::optional<Mask> varying = x.Extract([&](const Mask& m) { return m.VariesAlong(axes); });
  Masked y = Moved(call, std::move(x), [&](const Mask& mask) {
    return axes.size() == 1 ? mask.bools : Squeeze(mask.bools, axes[1]);
  });
  if (!varying && !gaps) return y;
  Mask reach = Reach(call.operands[0].value, varying, full,
                     [&](Value ones) { return call.ReapplyTo(ones); });
  if (!varying) reach.hiding = *gaps;
  y.Add(reach);
  return y;
}

// For an op that puts rows among zeros. If they are few, all their masks become one beforehand,
// since each that is applied or combined later would cost the whole table.
Masked Placed(const MaskedCall& call, int64_t axis, const Ints& full, int64_t largest_rewritten) {
  Masked x = call.operands[0];
  const bool varies =
      std::ranges::any_of(x.masks, [&](const Mask& mask) { return mask.VariesAlong(axis); });
  if (!AreFewRows(x.value.dim(axis), call.type().shape, axis, largest_rewritten) ||
      !call.type().shape[axis].is_known()) {
    return Scattered(call, {axis}, full);
  }
  const std::optional<Mask> mask = x.Extract(AnyMask);
  Mask reach = Reach(x.value, mask, full, [&](Value ones) { return call.ReapplyTo(ones); });
  if (!varies && reach.hiding == Hiding::kFlat) reach.hiding = Hiding::kChoice;
  Masked y = Reapplied(call, std::move(x));
  y.Add(reach);
  return y;
}

Masked Patched(const MaskedCall& call) {
  return Moved(call, call.operands[0], [&](const Mask& mask) {
    Patching p = Patching::Of(call.node.attributes, mask.bools.shape());
    for (int64_t i = 0; i < p.count(); ++i) {
      if (!mask.VariesAlong(p.axis + i)) p.sizes[i] = 1;
    }
    return Patches(mask.bools, p);
  });
}

Masked OverlapAdded(const MaskedCall& call) {
  const int64_t axis = AxisOf(call);
  const Shape& shape = call.operands[0].value.shape();
  const int64_t step = call.node.attributes.Int("step");
  const Dim overlap = shape[axis + 1] - step;
  const bool covers = call.node.attributes.Int("dilation") == 1 && overlap.is_known() &&
                      overlap.size() >= 0 &&
                      shape[axis] * step + overlap == call.type().shape[axis];
  // A stride leaves gaps in the gradient of most large models, and like a flat side no NaN in them.
  return Scattered(call, {axis, axis + 1}, {axis, axis + 1},
                   covers ? std::nullopt : std::optional(Hiding::kFlat));
}

Masked Gathered(const MaskedCall& call) {
  return Moved(call, call.operands[0], [&](const Mask& mask) {
    if (!mask.VariesAlong(1)) return mask.bools;
    return call.ReapplyTo(
        Broadcast(mask.bools, Replaced(mask.bools.shape(), 0, {call.type().shape[0]})));
  });
}

Masked Multiplied(const MaskedCall& call, size_t position) {
  const int64_t inner = call.rank() - 1 - static_cast<int64_t>(position);
  const int64_t outer = call.rank() - 2 + static_cast<int64_t>(position);
  const auto varies = [&](const Mask& mask) { return mask.VariesAlong(inner); };
  Masked x = call.operands[position];
  const Dim terms = x.value.dim(inner);
  if (!terms.is_known() || terms.size() > kMostTermsForFlatMasks) {
    x.Extract([&](const Mask& mask) { return varies(mask) && mask.hiding == Hiding::kFlat; });
  }
  // The factors of an outer product are fewer to hide than its results.
  std::optional<Mask> mask =
      x.Extract([&](const Mask& m) { return varies(m) || (m.IsUniform() && terms == 1); });
  const auto applies_early = [&](const Mask& m) { return terms == 1 && m.hiding == Hiding::kFlat; };
  x.Apply(applies_early);
  for (Mask& other : x.masks) {
    if (!applies_early(other)) other.behind = std::min(other.behind, Behind::kZeroIfFinite);
  }
  if (!mask) return Reapplied(call, std::move(x), position);

  // Rows that are hidden later on must not make the other operand's elements count as needed.
  Mask needed = *mask;
  for (const Mask& other : x.masks) {
    if (mask->VariesAlong(outer) && other.VariesAlong(outer)) needed = Both(needed, other);
  }
  Values operands = {call.operands[0].value, call.operands[1].value};
  operands[position] = x.value;
  x.value = MaskedMatMul(operands[0], operands[1], InRank(needed.Condition(), call.rank()),
                         static_cast<int>(position), needed.hiding);
  const bool exact = !mask->VariesAlong(outer) || IsSmallProduct(operands[0], operands[1]);
  mask->behind = exact ? Behind::kZero : Behind::kZeroIfFinite;
  x.Add(mask->IsUniform() ? *mask : AnyAlong(*mask, {inner}));
  return x;
}

// For an op that may mix all elements along the axes, with coefficients that need not be finite.
Masked Mixed(const MaskedCall& call, size_t position, const Ints& axes) {
  Masked x = call.operands[position];
  const std::optional<Mask> mask = x.Extract([&](const Mask& m) { return m.VariesAlong(axes); });
  if (mask) x.masks.push_back(AnyAlong(*mask, axes));
  x.MarkUnapplied();
  return Reapplied(call, std::move(x), position);
}

Masked Recurred(const MaskedCall& call, size_t position) {
  Masked x = call.operands[position];
  const std::optional<Mask> mask = x.Extract([](const Mask& m) { return m.VariesAlong(1); });
  if (mask) {
    x.masks.push_back(Reach(x.value, mask, {}, [&](Value v) { return call.Reapply({v})[0]; }));
  }
  if (call.operands.size() == 2) x.MarkUnapplied();
  return Reapplied(call, std::move(x), position);
}

// The same Conv with ones for weights, on one channel for each group that is told apart.
Value ConvolveOnes(const MaskedCall& call, Value ones) {
  const int64_t last = call.rank() - 1;
  const int64_t groups = ones.dim(last) == 1 ? 1 : call.node.attributes.Int("groups");
  const Value each_group =
      Sum(Reshape(ones, Replaced(ones.shape(), last, {groups, ones.dim(last) / groups})), {{-1}});
  const Value weights =
      Full(call.builder, {kFloat32, Joined(BatchOf(call.operands[1].value), {1, groups})}, 1);
  const Value counts = call.builder.Add(*call.node.op, Values{each_group, weights},
                                        call.node.attributes.With("groups", groups))[0];
  if (groups == 1) return counts;
  const Shape repeated = Joined(counts.shape(), {call.type().shape[last] / groups});
  return Flatten(Broadcast(Unsqueeze(counts, -1), repeated), last);
}

// Masks of examples pass, and those of positions spread by the window. Others end here.
Masked Convolved(const MaskedCall& call, size_t position) {
  Ints within(call.rank() - 1);
  std::iota(within.begin(), within.end(), 1);
  const auto varies = [&](const Mask& mask) { return mask.VariesAlong(within); };
  Masked x = call.operands[position];
  x.Extract([&](const Mask& mask) {
    return position == 0 ? varies(mask) && mask.hiding == Hiding::kFlat : !mask.IsUniform();
  });
  if (const std::optional<Mask> mask = x.Extract(varies)) {
    const Ints spatial(within.begin(), within.end() - 1);
    x.masks.push_back(
        Reach(x.value, mask, spatial, [&](Value ones) { return ConvolveOnes(call, ones); }));
  }
  x.MarkUnapplied();
  return Reapplied(call, std::move(x), position);
}

Masked Hidden(const MaskedCall& call, size_t /*position*/) {
  const Attributes& attributes = call.node.attributes;
  const Behind behind = attributes.Bool("again") ? Behind::kZeroIfFinite : Behind::kAnything;
  return Restricted(call, call.operands[0],
                    Mask::Of(call.operands[1].value, call.rank(), HidingOf(attributes), behind));
}

Masked Kept(const MaskedCall& call, size_t /*position*/) {
  return Reapplied(call, call.operands[0]);
}

// For an op with one derivative among its operands, at the position.
struct Rule {
  Masked (*apply)(const MaskedCall&, size_t position);
  enum : uint8_t { kFirst, kLast, kEither } linear_in = kFirst;
};

std::optional<Rule> RuleOfPrimitive(Primitive primitive) {
  using C = const MaskedCall&;
  switch (primitive) {
    case kNeg:
    case kCast:
    case kCheck:
    case kBarrier: return Rule{Kept};
    case kMul:
    case kMulOrZero: return Rule{Scaled, Rule::kEither};
    case kDiv: return Rule{Scaled};
    case kBatchMatMul: return Rule{Multiplied, Rule::kEither};
    case kSum: return Rule{[](C c, size_t) { return Summed(c); }};
    case kBroadcast: return Rule{[](C c, size_t) { return Spread(c, c.operands[0]); }};
    case kReshape:
      return Rule{[](C c, size_t) {
        Masked x = c.operands[0];
        for (Mask& mask : x.masks) mask = mask.Reshaped(x.value.shape(), c.type().shape);
        return Reapplied(c, std::move(x));
      }};
    case kTranspose:
      return Rule{[](C c, size_t) {
        return Moved(c, c.operands[0], [&](const Mask& mask) { return c.ReapplyTo(mask.bools); });
      }};
    case kNarrow:
      return Rule{[](C c, size_t) {
        return Moved(c, c.operands[0], [&](const Mask& mask) {
          return mask.VariesAlong(AxisOf(c)) ? c.ReapplyTo(mask.bools) : mask.bools;
        });
      }};
    case kWindows: return Rule{[](C c, size_t) { return Patched(c); }};
    case kOverlapAdd: return Rule{[](C c, size_t) { return OverlapAdded(c); }};
    case kGatherRows: return Rule{[](C c, size_t) { return Gathered(c); }};
    case kScatterAddRows:
      return Rule{[](C c, size_t) { return Placed(c, 1, {0, 1}, kLargestRewritten); }};
    default: return std::nullopt;
  }
}

std::optional<Rule> RuleOfTrait(Trait trait) {
  using C = const MaskedCall&;
  switch (trait) {
    case Trait::kHides: return Rule{Hidden};
    case Trait::kScalesEach: return Rule{Kept};
    case Trait::kPlacesSlice:
      return Rule{[](C c, size_t) {
        return Placed(c, AxisOf(c), {AxisOf(c)}, kLargestRewrittenAtFixedRows);
      }};
    case Trait::kConvolves: return Rule{Convolved, Rule::kEither};
    case Trait::kRecursAlongRows: return Rule{Recurred, Rule::kLast};
    case Trait::kMixesColumns:
      return Rule{[](C c, size_t i) { return Mixed(c, i, {1}); }, Rule::kLast};
    case Trait::kMixesMatrices:
      return Rule{[](C c, size_t i) { return Mixed(c, i, {1, 2}); }, Rule::kLast};
    default: return std::nullopt;
  }
}

std::optional<Rule> RuleOf(const OpDef& op) {
  for (const Trait trait : op.traits) {
    if (const std::optional<Rule> rule = RuleOfTrait(trait)) return rule;
  }
  return RuleOfPrimitive(op.primitive);
}

}  // namespace

// Masks of queries pass to the queries' cotangents, and those of whole heads to all three.
MaskedValues ThroughAttentionGrad(const MaskedCall& call) {
  MaskedValues results;
  if (call.operands[3].kind == Masked::kNothing) {
    for (const Type& type : call.node.types) results.push_back(Masked::Nothing(call.builder, type));
    return results;
  }
  const Ints matrix = {call.rank() - 2, call.rank() - 1};
  Masked g = call.operands[3];
  g.Extract(
      [&](const Mask& mask) { return mask.hiding == Hiding::kFlat && mask.VariesAlong(matrix); });
  const std::optional<Mask> within =
      g.Extract([&](const Mask& m) { return m.VariesAlong(matrix); });
  Values operands;
  for (const Masked& operand : call.operands) operands.push_back(operand.value);
  operands[3] = g.value;
  for (const Value cotangent : call.Reapply(operands)) {
    Masked y = {cotangent, Masked::kSome, g.masks};
    if (within) y.masks.push_back(AnyAlong(*within, results.empty() ? Ints{matrix[1]} : matrix));
    y.MarkUnapplied();
    results.push_back(std::move(y));
  }
  return results;
}

std::optional<Masked> ThroughLinearOp(const MaskedCall& call) {
  const Primitive primitive = call.node.op->primitive;
  const MaskedValues& operands = call.operands;
  if (primitive == kBarrier && operands[0].kind == Masked::kPrimal) return Kept(call, 0);
  if (!IsFloat(call.type().dtype)) return std::nullopt;
  if (primitive == kAdd || primitive == kSub) return Added(call);
  if (primitive == kWhere) return Chosen(call);
  if (primitive == kConcat) return Concatenated(call);
  if (call.node.op->Has(Trait::kUpdatesRows)) return Written(call);

  const auto is_derivative = [](const Masked& x) { return x.kind != Masked::kPrimal; };
  const std::optional<Rule> rule = RuleOf(*call.node.op);
  if (!rule || std::ranges::count_if(operands, is_derivative) != 1) return std::nullopt;
  const size_t position = std::ranges::find_if(operands, is_derivative) - operands.begin();
  if (rule->linear_in != Rule::kEither &&
      position != (rule->linear_in == Rule::kFirst ? 0 : operands.size() - 1)) {
    return std::nullopt;
  }
  if (operands[position].kind == Masked::kNothing) {
    return Masked::Nothing(call.builder, call.type());
  }
  return rule->apply(call, position);
}

}  // namespace pullback::internal
