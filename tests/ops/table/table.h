// The table of ops. Each row applies one op to random inputs, and says what must come out by a
// formula that owes nothing to the op's definition. op_table_test.cc runs every check on every row.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/apply_op.h"
#include "support/testing.h"

namespace pullback::table {

// Uniform draws from [low, high). A float input takes the dtype under test.
struct Draw {
  Extents shape;
  double low = -2;
  double high = 2;
  DType dtype = kFloat64;
};

inline Draw Positive(Extents shape) { return {std::move(shape), 0.2, 3}; }
inline Draw Chances(Extents shape) { return {std::move(shape), 0.05, 0.95}; }
inline Draw Bools(Extents shape) { return {std::move(shape), 0, 2, kBool}; }
inline Draw Integers(Extents shape, double low, double high) {
  return {std::move(shape), low, high, kInt64};
}

// An input's numbers, which broadcast: an index may have extra leading axes, and any value on an
// axis of size 1.
struct Array {
  double At(const Extents& index) const;
  double operator()(auto... index) const { return At({static_cast<int64_t>(index)...}); }

  Extents shape;
  Numbers values;
};

using X = const Values&;              // The inputs in the graph.
using A = const std::vector<Array>&;  // Their numbers.
using I = const Extents&;             // A position in the result.
using Formula = std::function<double(A, I)>;

struct Row {
  std::string name;  // The op, then "_" and a variant if it has several rows.
  std::vector<Draw> inputs;
  std::function<Value(X)> build;
  Extents shape;
  Formula expected;
  // Whether the op also has to work with named dimensions in place of the inputs' sizes.
  bool named_dims = true;
  double float64_tolerance = 1e-9;
};
using Rows = std::vector<Row>;

Row Unary(std::string name, std::function<Value(Operand)> op, std::function<double(double)> formula,
          double low = -2, double high = 2);
// The operands broadcast against each other.
Row Binary(std::string name, Value (*op)(Operand, Operand),
           std::function<double(double, double)> formula, double low = -2, double high = 2);

using Term = std::function<double(int64_t)>;
Numbers Collect(int64_t count, const Term& term);
double Total(int64_t count, const Term& term);
double Largest(int64_t count, const Term& term);

// For the ops that have no function of their own.
using internal::Apply;
// Adds an op to the graph of the inputs, on other operands than those.
Value Leaf(X x, const char* op, const internal::Attributes& attributes,
           const Values& operands = {});

Rows ElementwiseRows();
Rows ReductionRows();
Rows ShapeRows();
Rows IndexRows();
Rows MatrixRows();
Rows LossRows();
Rows RandomRows();
Rows StateRows();
Rows StatisticsRows();
Rows SignalRows();
Rows NetworkRows();
Rows LinearAlgebraRows();
Rows DecompositionRows();
Rows RotationRows();
Rows ControlFlowRows();
Rows EquationRows();

Rows Concatenated(std::initializer_list<Rows (*)()> parts);
Rows AllRows();

}  // namespace pullback::table
