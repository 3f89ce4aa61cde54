#pragma once

#include "pullback/value.h"

namespace pullback::internal {

// Adds up the cotangents that reach one value from its uses.
class CotangentSum {
 public:
  // `shape` is the value's. A term in a shape that it broadcasts to is summed down to it.
  void Add(Value term, const Shape& shape);
  Value Total();

 private:
  Value total_;
  // Terms that are zero outside one slice. Adding n of them would cost n passes over the whole
  // value, so they are held back and joined in one.
  Values slices_;
};

}  // namespace pullback::internal
