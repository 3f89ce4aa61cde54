#pragma once

#include "absl/container/flat_hash_map.h"
#include "cuda/arrays.h"
#include "cuda/kernel_code.h"

namespace pullback::internal::cuda {

// Writes the code that gives one element of an array, with all that is inlined into it.
class Elements {
 public:
  // A position, and the elements of inlined arrays that have been computed there.
  struct At {
    Position position;
    absl::flat_hash_map<int, Expr> known = {};
  };

  Elements(const Arrays& arrays, KernelCode& code) : arrays_(arrays), code_(code) {}

  // Of any generated array but a reduction.
  Expr Compute(const Array& array, At& at);
  Expr Read(const View& view, At& at);

  // The elements that the thread holds of its group's members. Fuse has made sure that it reads no
  // others of those.
  absl::flat_hash_map<int, Expr> held;

 private:
  Expr Read(const View& view, Position position);
  Expr ElementOf(int index, At& at);
  Position Mapped(const IndexMap& map, int64_t source_size, Position position);

  Expr Literal(int index);
  Expr Map(const Array& array, At& at);
  Expr Cast(Expr x, DType from, DType to);
  Expr ValidIndex(const Array& array, At& at);
  Expr Concat(const Array& array, Position position);
  Expr Gather(const Array& array, At& at);
  Expr OverlapSum(const Array& array, Position position);
  Expr PickedSum(const Array& array, Position position);
  Expr Merged(const Array& array, Position position);
  Position FirstWhere(Position low, Position high, absl::FunctionRef<Expr(Position)> holds);

  const Arrays& arrays_;
  KernelCode& code_;
  absl::flat_hash_map<int, Expr> literals_;
};

}  // namespace pullback::internal::cuda
