#include "ops/hiding.h"

#include <array>

#include "ops/families.h"
#include "ops/hopes.h"
#include "ops/rules.h"
#include "pullback/ops/matrix.h"

namespace pullback::internal {
namespace {

constexpr std::array<std::string_view, 4> kHidingNames = {"choice", "flat", "factor",
                                                          "later_factor"};

AttributeSpec HidingSpec() { return {"by", NameOf(Hiding::kFactor)}; }

Value ExpandHide(const Call& call) {
  RequireDomain(call[0], Domain::kFloats);
  if (HidingOf(call.attributes) == Hiding::kLaterFactor) {
    return ClearAgain(call[0], call[1] | IsFinite(call[0]));
  }
  return call.attributes.Bool("again") ? ClearAgain(call[0], call[1]) : Where(call[1], call[0], 0);
}

// A cotangent has not met the factor yet, since it passes the ops in the opposite order.
Value HideDerivative(const Call& call, Value derivative, bool cotangent) {
  const Hiding hiding = HidingOf(call.attributes);
  if (hiding >= Hiding::kFactor && call.Moves(call[1])) return derivative;
  if (!cotangent && call.attributes.Bool("again")) return HideAgain(derivative, call[1], hiding);
  return Hide(derivative, call[1],
              cotangent && hiding == Hiding::kFactor ? Hiding::kLaterFactor : hiding);
}

// Term by term, or else by the rows or columns of the other operand that nothing selected meets.
Value ExpandMaskedMatMul(const Call& call) {
  const int64_t masked = call.attributes.Int("masked");
  Require(masked == 0 || masked == 1, "the masked operand must be 0 or 1, not ", masked);
  for (const Value operand : call.operands) BatchOf(operand);
  const int rank = std::max({call[0].rank(), call[1].rank(), call[2].rank()});
  const Value mask = InRank(call[2], rank);
  const Value other = call[1 - masked];
  const Shape others = InRank(other, rank).shape();
  Ints shared;  // The axes along which the mask varies and the other operand is reused.
  for (int64_t axis = 0; axis < rank; ++axis) {
    const bool reused = axis < rank - 2 ? others[axis] == 1 : axis == rank - 2 + masked;
    if (reused && mask.dim(axis) != 1) shared.push_back(axis);
  }

  Hiding hiding = HidingOf(call.attributes);
  if (!shared.empty() && IsSmallProduct(call[0], call[1])) {
    const Value terms = Unsqueeze(InRank(call[0], rank), -1) * Unsqueeze(InRank(call[1], rank), -3);
    return Sum(HideAgain(terms, Unsqueeze(mask, masked == 0 ? -1 : -3), hiding), {{-2}});
  }
  // Only the compiler, after which no derivative follows, may clear the finite elements as well.
  if (hiding == Hiding::kFactor && !call.builder.context.inline_composites) {
    hiding = Hiding::kLaterFactor;
  }
  Value met = shared.empty() ? mask : Any(mask, {shared, true});
  met = ReshapeIfNeeded(met, {met.shape().end() - other.rank(), met.shape().end()});
  // The left operand of a weight gradient stays a transposition, as HoistFromScans wants it.
  const Value a =
      masked == 0 ? call[0] : MatrixTranspose(Hide(MatrixTranspose(other), met, hiding));
  const Value b = masked == 0 ? Hide(other, MatrixTranspose(met), hiding) : call[1];
  if (a.rank() > 2 || b.rank() == 2) return MatMul(a, b);
  return MatrixTranspose(MatMul(b, a, {.transpose_a = true, .transpose_b = true}));
}

Value BatchMaskedMatMul(const Call& call, const Batch& batch) {
  const size_t masked = call.attributes.Int("masked");
  return call.Reapply(
      WithAxisOfExamples(call, batch, [&](size_t i) { return i == masked && batch.mapped[2]; }));
}

const std::array<OpDef, 5>& Remarks() {
  const auto like_first = [](const Call& call) { return TypeOf(call[0]); };
  static const std::array<OpDef, 5> kRemarks = {
      OpDef{.name = "Nothing",
            .arity = 0,
            .attributes = {{"dtype", kFloat32}, {"shape", Shape()}},
            .infer =
                [](const Call& c) {
                  return Type{c.attributes.Get<DType>("dtype"), c.attributes.Get<Shape>("shape")};
                }},
      OpDef{.name = "ZeroElse", .arity = 2, .attributes = {HidingSpec()}, .infer = like_first},
      OpDef{.name = "Unread", .arity = 2, .infer = like_first},
      OpDef{.name = "Accounted", .infer = like_first},
      OpDef{.name = "Pooled", .arity = 3, .infer = like_first}};
  return kRemarks;
}

Value AddRemark(Remark remark, const Values& operands, const Attributes& attributes = {}) {
  return operands[0].builder()->Add(OpOf(remark), operands, attributes)[0];
}

}  // namespace

std::string NameOf(Hiding hiding) { return std::string(kHidingNames[static_cast<size_t>(hiding)]); }

Hiding HidingOf(const Attributes& attributes) {
  const auto* name = std::ranges::find(kHidingNames, attributes.Get<std::string>("by"));
  Require(name != kHidingNames.end(), "\"by\" must be choice, flat, factor or later_factor");
  return static_cast<Hiding>(name - kHidingNames.begin());
}

Value Hide(Value x, Value mask, Hiding hiding) {
  if (hiding == Hiding::kChoice) return Where(mask, x, 0);
  return Apply("Hide", {x, mask}, {{"by", NameOf(hiding)}});
}

Value HideAgain(Value x, Value mask, Hiding hiding) {
  return Apply("Hide", {x, mask}, {{"by", NameOf(hiding)}, {"again", true}});
}

Value Nonzero(Value x) { return Apply("Nonzero", {x}); }

Value MaskedMatMul(Value a, Value b, Value mask, int masked, Hiding hiding) {
  return Apply("MaskedMatMul", {a, b, mask}, {{"masked", masked}, {"by", NameOf(hiding)}});
}

bool IsSmallProduct(Value a, Value b) {
  // Each operand is at most 16 × 16, or one is a vector and the other no larger.
  constexpr int64_t kMostElements = 256;
  return std::ranges::all_of(
      std::array{a.dim(-2) * a.dim(-1), b.dim(-2) * b.dim(-1), a.dim(-2) * b.dim(-1)},
      [](const Dim& n) { return n.is_known() && n.size() <= kMostElements; });
}

const OpDef& OpOf(Remark remark) { return Remarks()[static_cast<size_t>(remark)]; }

bool IsRemark(const OpDef& op) {
  return std::ranges::any_of(Remarks(), [&](const OpDef& remark) { return &remark == &op; });
}

Value OrNothing(Value derivative, Value like) {
  if (derivative.ok()) return derivative;
  return like.builder()->Add(OpOf(Remark::kNothing), {},
                             {{"dtype", like.dtype()}, {"shape", like.shape()}})[0];
}

Value ZeroElse(Value derivative, Value mask, Hiding hiding) {
  return AddRemark(Remark::kZeroElse, {derivative, mask}, {{"by", NameOf(hiding)}});
}

Value Unread(Value x, Value cotangent) { return AddRemark(Remark::kUnread, {x, cotangent}); }

Value Accounted(Value derivative) { return AddRemark(Remark::kAccounted, {derivative}); }

Value Pooled(Value derivative, Value from, Value pools) {
  return AddRemark(Remark::kPooled, {derivative, from, pools});
}

void RegisterHiding(OpRegistry& ops) {
  ops.Add(
      {.name = "Hide",
       .summary =
           "x where a mask holds, else 0. `by` says how later derivatives treat the "
           "mask, and with later_factor finite elements stay. With `again` those are 0 already.",
       .arity = 2,
       .attributes = {HidingSpec(), {"again", false}},
       .traits = {Trait::kHides},
       .expand = ExpandHide,
       .jvp = [](const Call& c, const Values& t) { return HideDerivative(c, t[0], false); },
       .transpose = [](const Call& c, Value g, int) { return HideDerivative(c, g, true); },
       .batch = BatchElementwise});
  OpDef nonzero = Unary("Nonzero", "x ≠ 0, as the mask that the factor x makes.",
                        [](Value x) { return x != 0; });
  nonzero.batch = BatchElementwise;
  ops.Add(std::move(nonzero), {Trait::kMaskOfFactor});
  ops.Add({.name = "MaskedMatMul",
           .summary = "MatMul, given a mask outside which one operand is 0 and hides the other.",
           .arity = 3,
           .attributes = {{"masked", 0}, HidingSpec()},
           .expand = ExpandMaskedMatMul,
           .batch = BatchMaskedMatMul});
}

}  // namespace pullback::internal
