#include "ops/table/table.h"

#include <algorithm>
#include <numeric>

namespace pullback::table {

double Array::At(const Extents& index) const {
  int64_t position = 0;
  for (size_t axis = index.size() - shape.size(); const int64_t size : shape) {
    const int64_t i = size == 1 ? 0 : index.at(axis);
    if (i < 0 || i >= size) throw std::out_of_range("the formula reads outside its input");
    position = position * size + i;
    ++axis;
  }
  return values[position];
}

Row Unary(std::string name, std::function<Value(Operand)> op, std::function<double(double)> formula,
          double low, double high) {
  return {std::move(name),
          {{{3, 7}, low, high}},
          [op = std::move(op)](X x) { return op(x[0]); },
          {3, 7},
          [formula = std::move(formula)](A a, I i) { return formula(a[0].At(i)); }};
}

Row Binary(std::string name, Value (*op)(Operand, Operand),
           std::function<double(double, double)> formula, double low, double high) {
  return {std::move(name),
          {{{2, 1, 5}, low, high}, {{3, 5}, low, high}},
          [op](X x) { return op(x[0], x[1]); },
          {2, 3, 5},
          [formula = std::move(formula)](A a, I i) { return formula(a[0].At(i), a[1].At(i)); }};
}

Value Leaf(X x, const char* op, const internal::Attributes& attributes, const Values& operands) {
  return internal::Build(op, {x[0]}, [&](internal::Builder& builder) {
    return builder.Add(op, operands, attributes);
  });
}

Numbers Collect(int64_t count, const Term& term) {
  Numbers terms;
  for (int64_t k = 0; k < count; ++k) terms.push_back(term(k));
  return terms;
}

double Total(int64_t count, const Term& term) {
  const Numbers terms = Collect(count, term);
  return std::accumulate(terms.begin(), terms.end(), 0.0);
}

double Largest(int64_t count, const Term& term) { return std::ranges::max(Collect(count, term)); }

Rows Concatenated(std::initializer_list<Rows (*)()> parts) {
  Rows all;
  for (const auto part : parts) std::ranges::move(part(), std::back_inserter(all));
  return all;
}

Rows AllRows() {
  return Concatenated({ElementwiseRows, ReductionRows, ShapeRows, IndexRows, MatrixRows, LossRows,
                       RandomRows, StateRows, StatisticsRows, SignalRows, NetworkRows,
                       LinearAlgebraRows, DecompositionRows, RotationRows, ControlFlowRows,
                       EquationRows});
}

}  // namespace pullback::table
