// Operations on whole matrices. Their parts depend on shapes alone, so threads change no bit.
#pragma once

#include "absl/functional/function_ref.h"
#include "ops/linalg/dense/routines.h"

namespace pullback::internal::dense {

// Runs some tasks side by side, and returns when all are done.
using Threads = absl::FunctionRef<void(int64_t tasks, absl::FunctionRef<void(int64_t task)>)>;

// The part of a square matrix that is read.
struct Triangle {
  Triangle Transposed() const { return {matrix.Transposed(), !lower, unit_diagonal}; }

  Matrix matrix;
  bool lower;
  bool unit_diagonal = false;
};

enum class Update : uint8_t {
  kAssign,
  kSubtract,
  kSubtractInUpperTriangle,  // What lies below the diagonal is spoiled.
  kAdd,
};

// Routines, and the threads that run them. A matrix that is written must not be transposed.
class Machine {
 public:
  explicit Machine(const Routines& routines, const Threads* threads = nullptr)
      : routines(routines), threads_(threads) {}

  // Cuts `size` into parts of `step`, each of which gets a machine of one thread. `work` is the
  // multiply-adds of all together.
  using Part = absl::FunctionRef<void(const Machine&, int64_t first, int64_t count)>;
  void InParts(int64_t size, int64_t step, int64_t work, Part part) const;

  void Copy(const Matrix& to, const Matrix& from) const;
  void Multiply(const Matrix& c, Update update, const Matrix& a, const Matrix& b) const;
  // Replaces b by the x with t·x = b.
  void Substitute(const Triangle& t, const Matrix& b) const;
  // The largest magnitude, or NaN unless all are finite. The matrix is not transposed.
  double Largest(const Matrix& a) const;
  double Largest(const Triangle& t) const;
  // Scales the matrix exactly, so that no square of an element overflows and none that matters
  // underflows. Returns the factor that undoes it, or NaN unless all are finite.
  double Normalize(const Matrix& a) const;

  const Routines& routines;

 private:
  void SubstituteByHalves(const Triangle& t, const Matrix& b) const;
  void SubstituteByRows(const Triangle& t, const Matrix& b) const;

  const Threads* threads_;
};

}  // namespace pullback::internal::dense
