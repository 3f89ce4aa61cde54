// The functions that generated C calls: those of <math.h>, and small ones of its own where C's
// operators differ from the primitives or leave a case undefined.
#pragma once

#include <string>
#include <vector>

#include "graph/primitive.h"
#include "pullback/dtype.h"

namespace pullback::internal::codegen::c99 {

class Library {
 public:
  // Each gives the name of a function, and adds its definition if it needs one.
  std::string For(Primitive primitive, DType dtype);
  std::string Saturating(DType from, DType to);
  std::string Draw();

  // Only those that were asked for, since an unused one earns a warning.
  const std::vector<std::string>& definitions() const { return definitions_; }

 private:
  // Fills in $name, and $T, $U and $f for the dtype's type, unsigned type and suffix in <math.h>.
  std::string Define(std::string name, DType dtype, std::string_view definition);

  std::vector<std::string> names_;
  std::vector<std::string> definitions_;
};

}  // namespace pullback::internal::codegen::c99
