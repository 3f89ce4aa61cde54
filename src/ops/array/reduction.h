// What the ops that reduce over a set of axes share.
#pragma once

#include "ops/rules.h"

namespace pullback::internal {

// Which axes of a shape are reduced.
class Reduction {
 public:
  // Empty `axes` means all.
  Reduction(const Shape& shape, const Ints& axes, bool keep_dims);
  // From the "axes" and "keep_dims" attributes.
  Reduction(const Shape& shape, const Attributes& attributes)
      : Reduction(shape, attributes.Get<Ints>("axes"), attributes.Bool("keep_dims")) {}

  bool reduces(size_t axis) const { return reduced_[axis]; }
  const ReduceOptions& options() const { return options_; }
  // The same axes, kept with size 1.
  ReduceOptions kept() const { return {options_.axes, true}; }

  Shape KeptShape() const;
  Shape ResultShape() const;
  // How many elements go into each result.
  Dim Count() const;

  // Between a result and its form with the reduced axes kept.
  Value Keep(Value result) const { return ReshapeIfNeeded(result, KeptShape()); }
  Value Finish(Value kept) const { return ReshapeIfNeeded(kept, ResultShape()); }

 private:
  Shape shape_;
  std::vector<bool> reduced_;
  ReduceOptions options_;
};

Attributes ToAttributes(const ReduceOptions& options);

// A composite op with the "axes" and "keep_dims" attributes, over its operands' broadcast shape.
OpDef Reducer(std::string name, std::string summary, int arity,
              std::function<Value(const Call&, const Reduction&)> formula);

// x less its mean over the axes. Equal elements give exactly 0, which their rounded mean would not.
Value Deviations(Value x, const Ints& axes);

// The pieces of a softmax, shifted by the maximum so that nothing overflows.
struct Exponentials {
  Value shift;
  Value shifted;
  Value terms;
  Value sum;
  Value positive_sum;  // 1 where every x is −∞.
};
Exponentials ShiftedExponentials(Value x, const Ints& axes);

// What a reduction of no elements gives.
Tensor ReductionIdentity(Primitive reduction, DType dtype);

}  // namespace pullback::internal
