#include "autodiff/masked.h"

#include <algorithm>
#include <ranges>

#include "ops/provenance.h"
#include "ops/rules.h"

namespace pullback::internal {
namespace {

// Each mask costs a pass wherever they are applied, so beyond this many, like ones are merged.
constexpr size_t kMostMasks = 4;

// Two uses of one mask often make its nodes twice.
bool SameComputation(Value a, Value b, int depth = 6) {
  if (a.id() == b.id()) return true;
  const Node& x = NodeOf(a);
  const Node& y = NodeOf(b);
  if (depth == 0 || x.op != y.op || x.operands.empty() || x.operands.size() != y.operands.size() ||
      a.id().result != b.id().result || x.attributes != y.attributes) {
    return false;
  }
  for (size_t i = 0; i < x.operands.size(); ++i) {
    if (!SameComputation(OperandOf(a, i), OperandOf(b, i), depth - 1)) return false;
  }
  return true;
}

// A reshape there and back gives the same value again.
Value ReshapeOnce(Value bools, const Shape& shape) {
  while (bools.shape() != shape && Is(bools, Primitive::kReshape)) bools = OperandOf(bools);
  return ReshapeIfNeeded(bools, shape);
}

Value Compact(Value bools, int rank) {
  while (Is(bools, Primitive::kBroadcast)) bools = OperandOf(bools);
  if (ElementCount(bools.shape()) == 1) return ReshapeOnce(bools, {});
  return ReshapeOnce(bools, Joined(Shape(rank - bools.rank(), 1), bools.shape()));
}

}  // namespace

Mask Mask::Of(Value condition, int rank, Hiding hiding, Behind behind) {
  const bool negated = NodeOf(condition).op->Has(Trait::kNegates);
  return {Compact(negated ? OperandOf(condition) : condition, rank), negated, hiding, behind};
}

Mask Mask::OfFactor(Value factor, int rank) {
  while (Is(factor, Primitive::kBroadcast)) factor = OperandOf(factor);
  if (Is(factor, Primitive::kCast) && OperandOf(factor).dtype() == kBool) {
    return Of(OperandOf(factor), rank, Hiding::kChoice, Behind::kZero);
  }
  return Of(Nonzero(factor), rank, Hiding::kFactor, Behind::kZero);
}

Value Mask::Condition() const { return negated ? Not(bools) : bools; }

bool Mask::VariesAlong(const Ints& axes) const {
  return std::ranges::any_of(axes, [this](int64_t axis) { return VariesAlong(axis); });
}

Mask Mask::MovedTo(Value moved) const {
  Mask mask = *this;
  mask.bools = Compact(moved, moved.rank());
  return mask;
}

// The two shapes are cut into runs of axes with equal sizes. Along a run the mask repeats, or else
// is spelled out.
Mask Mask::Reshaped(const Shape& from, const Shape& to) const {
  if (IsUniform()) return *this;
  const bool empty = ElementCount(from) == 0;
  const int64_t from_rank = std::ssize(from);
  const int64_t to_rank = std::ssize(to);
  Shape spelled = from;
  Shape shape = to;
  for (int64_t i = 0, j = 0, from_end = 1; !empty && from_end <= from_rank; ++from_end) {
    int64_t to_end = from_end == from_rank ? to_rank : j;
    while (to_end < to_rank && SizeOfAxes(to, j, to_end) != SizeOfAxes(from, i, from_end)) ++to_end;
    if (from_end < from_rank && SizeOfAxes(to, j, to_end) != SizeOfAxes(from, i, from_end)) {
      continue;
    }
    if (SizeOfAxes(bools.shape(), i, from_end) == 1) {
      std::fill(spelled.begin() + i, spelled.begin() + from_end, 1);
      std::fill(shape.begin() + j, shape.begin() + to_end, 1);
    }
    i = from_end;
    j = to_end;
  }
  return MovedTo(ReshapeOnce(BroadcastIfNeeded(bools, spelled), shape));
}

bool Mask::SameAs(const Mask& other) const {
  return negated == other.negated && hiding == other.hiding && SameComputation(bools, other.bools);
}

Masked Masked::Nothing(Builder& builder, const Type& type) {
  return {Full(builder, type, 0), kNothing};
}

Masked Masked::AsTerm() const {
  if (kind != kPrimal) return *this;
  return {value, LiteralOf(value) == 0 ? kNothing : kSome};
}

Masked Masked::InRank(int rank) const {
  Masked result = *this;
  if (!masks.empty()) result.value = internal::InRank(value, rank);
  for (Mask& mask : result.masks) mask.bools = Compact(mask.bools, rank);
  return result;
}

void Masked::Add(const Mask& mask) {
  const auto same = std::ranges::find_if(masks, [&](const Mask& own) { return own.SameAs(mask); });
  if (same != masks.end()) {
    // A mask that is applied again relies on its first application, which may be the one waiting.
    if (mask.behind == Behind::kZero) same->behind = Behind::kZero;
    return;
  }
  masks.push_back(mask);
  if (masks.size() <= kMostMasks) return;
  masks.push_back(*Extract([&](const Mask& own) {
    return own.hiding == mask.hiding && own.brief == mask.brief &&
           own.bools.shape() == mask.bools.shape();
  }));
}

void Masked::Apply(MaskTest which) {
  // The latest first, where the compiler may find that the op which made it has applied it too.
  for (Mask& mask : std::views::reverse(masks)) {
    if (mask.behind == Behind::kZero || !which(mask)) continue;
    const bool again = mask.behind == Behind::kZeroIfFinite || mask.hiding >= Hiding::kFactor;
    value = (again ? HideAgain : Hide)(value, mask.Condition(), mask.hiding);
    mask.behind = Behind::kZero;
  }
}

std::optional<Mask> Masked::Extract(MaskTest which) {
  Apply(which);
  std::optional<Mask> all;
  std::erase_if(masks, [&](const Mask& mask) {
    if (!which(mask)) return false;
    all = all ? Both(*all, mask) : mask;
    return true;
  });
  return all;
}

std::optional<Mask> Masked::ExtractLasting(MaskTest which) {
  Extract([&](const Mask& mask) { return mask.brief && which(mask); });
  return Extract(which);
}

void Masked::MarkUnapplied() {
  for (Mask& mask : masks) mask.behind = std::min(mask.behind, Behind::kZeroIfFinite);
}

Value Masked::Plain() const {
  Masked copy = *this;
  copy.Apply(AnyMask);
  return copy.value;
}

Mask Both(const Mask& a, const Mask& b) {
  const Hiding last = std::max(a.hiding, b.hiding);
  return {a.Condition() & b.Condition(), false,
          last == Hiding::kFlat ? std::min(a.hiding, b.hiding) : last, std::min(a.behind, b.behind),
          a.brief && b.brief};
}

std::optional<Mask> Either(const Mask& a, const Mask& b) {
  if (a.negated != b.negated && SameComputation(a.bools, b.bools)) return std::nullopt;
  return Mask{a.Condition() | b.Condition(), false, std::max(a.hiding, b.hiding),
              std::min(a.behind, b.behind)};
}

std::vector<Mask> TakeShared(std::span<Masked> arrays, MaskTest which) {
  const auto first = std::ranges::find(arrays, Masked::kSome, &Masked::kind);
  if (first == arrays.end()) return {};
  std::vector<Mask> shared;
  for (Mask mask : std::vector(first->masks)) {
    const auto same = [&](const Mask& other) { return other.SameAs(mask); };
    const auto has_it = [&](const Masked& array) {
      return array.kind != Masked::kSome || std::ranges::any_of(array.masks, same);
    };
    if (!which(mask) || !std::ranges::all_of(arrays, has_it)) continue;
    for (Masked& array : arrays) {
      const auto own = std::ranges::find_if(array.masks, same);
      if (own == array.masks.end()) continue;
      mask.behind = std::min(mask.behind, own->behind);
      array.masks.erase(own);
    }
    shared.push_back(mask);
  }
  return shared;
}

}  // namespace pullback::internal
