// How derivative rules say that something is not selected. Such a zero hides whatever meets it, be
// that infinite or NaN, and a slope that happens to be 0 does not. A rule only states where the
// selection happens. autodiff/selection.h follows it through the rest of the derivative.
#pragma once

#include <string>

#include "graph/op_def.h"

namespace pullback::internal {

// Why elements are hidden. A mask of mixed causes counts as the last of them.
enum class Hiding : uint8_t {
  // A choice, as of Where. What is not chosen may be any number.
  kChoice,
  // A choice that takes any NaN that it is offered, as that of Relu, or that is random. It has no
  // missing data to hide, so it is not worth following through a large product.
  kFlat,
  // A factor of 0, so what is hidden is 0 already unless it is not finite. In a later derivative by
  // that factor the mask does not count.
  kFactor,
  // The same where the factor is yet to come. Finite elements stay, for that later derivative.
  kLaterFactor,
};

std::string NameOf(Hiding hiding);
Hiding HidingOf(const Attributes& attributes);

// x where the mask holds, and 0 elsewhere.
Value Hide(Value x, Value mask, Hiding hiding);
// The same for an x that is 0 there already, unless it is not finite.
Value HideAgain(Value x, Value mask, Hiding hiding);
// x != 0, as a mask that moves with x.
Value Nonzero(Value x);
// MatMul(a, b) without the terms in which the mask, of operand `masked`, is false. That operand is
// 0 there. In a large product the other one is hidden only by whole rows or columns.
Value MaskedMatMul(Value a, Value b, Value mask, int masked, Hiding hiding);
// Whether MatMul(a, b) is cheap enough to be taken term by term.
bool IsSmallProduct(Value a, Value b);

// Remarks on a derivative that is being built. None of them stays in the graph.
enum class Remark : uint8_t {
  kNothing,    // Zeros of which none is selected.
  kZeroElse,   // The first operand, which is 0 where the second, a mask, is false.
  kUnread,     // The first operand. It does not count where its cotangent, the second, is hidden.
  kAccounted,  // The operand, whose hidden elements need hide nothing further.
  // The first operand, selected as the second is. Where the third, one bool, holds, each element
  // is made of all those of its channel, and a flat side hides nothing.
  kPooled,
};
const OpDef& OpOf(Remark remark);
bool IsRemark(const OpDef& op);

// The tangent or cotangent, with an empty one spelled out as nothing in the type of `like`.
Value OrNothing(Value derivative, Value like);
Value ZeroElse(Value derivative, Value mask, Hiding hiding);
Value Unread(Value x, Value cotangent);
Value Accounted(Value derivative);
Value Pooled(Value derivative, Value from, Value pools);

}  // namespace pullback::internal
