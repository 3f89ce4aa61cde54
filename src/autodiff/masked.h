// A tangent or cotangent together with which of its elements are selected.
#pragma once

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ops/hiding.h"

namespace pullback::internal {

// What an array holds where a mask fails and its other masks do not.
enum class Behind : uint8_t {
  kAnything,      // The mask is applied only when that is needed.
  kZeroIfFinite,  // It has been, before a product.
  kZero,
};

// One condition that a selected element meets.
struct Mask {
  // Bools of the array's rank, with size 1 on each axis along which they repeat; or one bool.
  Value bools;
  bool negated = false;
  Hiding hiding = Hiding::kChoice;
  Behind behind = Behind::kAnything;
  // Whether the mask is given up where the array is added to one that lacks it.
  bool brief = false;

  // For any bools that broadcast to an array of the rank.
  static Mask Of(Value condition, int rank, Hiding hiding, Behind behind);
  // Where a factor is not 0, for a product with it.
  static Mask OfFactor(Value factor, int rank);

  Value Condition() const;
  bool IsUniform() const { return bools.rank() == 0; }
  bool VariesAlong(int64_t axis) const { return !IsUniform() && bools.dim(axis) != 1; }
  bool VariesAlong(const Ints& axes) const;
  // The same condition, for the array after an op has moved its elements as it moved these.
  Mask MovedTo(Value moved) const;
  Mask Reshaped(const Shape& from, const Shape& to) const;
  bool SameAs(const Mask& other) const;
};

using MaskTest = absl::FunctionRef<bool(const Mask&)>;

struct Masked {
  enum Kind : uint8_t {
    kPrimal,   // No derivative at all.
    kNothing,  // Zeros, of which none is selected.
    kSome,     // The elements that meet all the masks, and so all if there is none.
  };

  static Masked Nothing(Builder& builder, const Type& type);

  // As a term of a sum of derivatives, in which zeros that a rule spelled out are nothing.
  Masked AsTerm() const;
  // With leading axes of size 1, if it has masks.
  Masked InRank(int rank) const;

  void Add(const Mask& mask);
  // Makes the array 0 where those masks fail.
  void Apply(MaskTest which);
  // Applies those masks, and takes them away as one.
  std::optional<Mask> Extract(MaskTest which);
  // The same for all of them, as a sum or the end of a subgraph needs it.
  std::optional<Mask> ExtractLasting(MaskTest which);
  // After a product with something that may not be finite.
  void MarkUnapplied();
  // The array, with every mask applied.
  Value Plain() const;

  Value value;
  Kind kind = kPrimal;
  std::vector<Mask> masks = {};
};

// Where both hold, and where either does. Nothing stands for everywhere.
Mask Both(const Mask& a, const Mask& b);
std::optional<Mask> Either(const Mask& a, const Mask& b);

// Takes away the masks that pass the test and that all the arrays have, those of nothing apart.
std::vector<Mask> TakeShared(std::span<Masked> arrays, MaskTest which);

inline bool AnyMask(const Mask& /*mask*/) { return true; }

}  // namespace pullback::internal
