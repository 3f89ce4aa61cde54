// Leaves, and the ops that compute new state.
#include <cmath>

#include "graph/stateful.h"
#include "ops/table/table.h"

namespace pullback::table {
namespace {

Value Threes(X x, const char* op) {
  return internal::Build(op, {x[0]}, [&](internal::Builder& builder) {
    return AddStateful(builder, op, builder.Scoped("threes"), {x[0].dtype(), {4}}, FillWith(3));
  });
}

double AdamStep(A a, I i) {
  const double g = a[1].At(i);
  const double mean = (0.9 * a[2].At(i) + 0.1 * g) / (1 - std::pow(0.9, 3));
  const double square = (0.999 * a[3].At(i) + 0.001 * g * g) / (1 - std::pow(0.999, 3));
  return a[0].At(i) - a[4]() * mean / (std::sqrt(square) + 0.125);
}

double Mean(A a, I i) { return 0.9 * a[2].At(i) + 0.1 * a[1].At(i); }
double SquareWith(A a, I i, double latest) { return 0.999 * a[3].At(i) + 0.001 * latest * latest; }
double Root(double square) { return std::sqrt(square / (1 - std::pow(0.999, 3))); }

// The third step of an optimizer that holds `arrays`, at a rate of 0.5.
Row UpdateRow(const char* op, size_t arrays, bool counts_steps, const Formula& direction) {
  std::vector<Draw> inputs = {{{4}}, {{4}}};
  inputs.resize(2 + arrays, Positive({4}));
  const auto build = [=](X x) {
    internal::Operands operands(x.begin(), x.end());
    if (counts_steps) operands.emplace_back(3);
    operands.emplace_back(0.5);
    return Apply(op, operands);
  };
  return {op, inputs, build, {4}, [=](A a, I i) { return a[0].At(i) - 0.5 * direction(a, i); }};
}

}  // namespace

Rows StateRows() {
  const Draw four = {{4}};
  const Formula tripled = [](A a, I i) { return 3 * a[0].At(i); };
  return {
      Unary(
          "Input", [](Operand x) { return x.value(); }, std::identity()),
      {"Parameter", {four}, [](X x) { return x[0] * Threes(x, "Parameter"); }, {4}, tripled},
      {"Variable", {four}, [](X x) { return x[0] * Threes(x, "Variable"); }, {4}, tripled},
      {"Constant", {four}, [](X x) { return x[0] * 3; }, {4}, tripled},
      {"DimValue",
       {four},
       [](X x) { return Leaf(x, "DimValue", {{"dim", 2 * x[0].dim(0) + 1}}); },
       {},
       [](A, I) { return 9; }},
      {"Iota",
       {four},
       [](X x) { return Leaf(x, "Iota", {{"size", x[0].dim(0)}}); },
       {4},
       [](A, I i) { return i[0]; }},
      {"Range",
       {four},
       [](X x) { return Leaf(x, "Range", {{"start", 2.0}, {"stop", -0.1}, {"step", -0.5}}); },
       {5},
       [](A, I i) { return 2 - 0.5 * static_cast<double>(i[0]); }},
      {"Eye",
       {four},
       [](X x) { return Leaf(x, "Eye", {{"size", x[0].dim(0)}}); },
       {4, 4},
       [](A, I i) { return i[0] == i[1]; }},
      {"IsTraining",
       {four},
       [](X x) { return Leaf(x, "IsTraining", {}); },
       {},
       [](A, I) { return 1; }},
      {"WithUpdates",
       {four},
       [](X x) { return WithUpdates(x[0] * 3, {{Threes(x, "Variable"), x[0]}}); },
       {4},
       tripled},
      {"SgdUpdate",
       {four, four, {{}}},
       [](X x) { return Apply("SgdUpdate", {x[0], x[1], x[2]}); },
       {4},
       [](A a, I i) { return a[0].At(i) - a[2]() * a[1].At(i); }},
      UpdateRow("MomentumUpdate", 1, false, [](A a, I i) { return 0.9 * a[2].At(i) + a[1].At(i); }),
      UpdateRow(
          "AdaGradUpdate", 1, false,
          [](A a, I i) { return a[1].At(i) / std::sqrt(a[2].At(i) + std::pow(a[1].At(i), 2)); }),
      UpdateRow("RmsPropUpdate", 1, false,
                [](A a, I i) {
                  return a[1].At(i) /
                         (std::sqrt(0.99 * a[2].At(i) + 0.01 * std::pow(a[1].At(i), 2)) + 1e-8);
                }),
      UpdateRow("AdaDeltaUpdate", 2, false,
                [](A a, I i) {
                  return a[1].At(i) *
                         std::sqrt((a[3].At(i) + 1e-6) /
                                   (0.9 * a[2].At(i) + 0.1 * std::pow(a[1].At(i), 2) + 1e-6));
                }),
      UpdateRow("AdaMaxUpdate", 2, true,
                [](A a, I i) {
                  return Mean(a, i) / (1 - std::pow(0.9, 3)) /
                         std::max(0.999 * a[3].At(i), std::abs(a[1].At(i)) + 1e-8);
                }),
      UpdateRow("NadamUpdate", 2, true,
                [](A a, I i) {
                  return (0.9 * Mean(a, i) / (1 - std::pow(0.9, 4)) +
                          0.1 * a[1].At(i) / (1 - std::pow(0.9, 3))) /
                         Root(SquareWith(a, i, a[1].At(i)));
                }),
      UpdateRow("AmsGradUpdate", 3, true,
                [](A a, I i) {
                  return Mean(a, i) / (1 - std::pow(0.9, 3)) /
                         Root(std::max(a[4].At(i), SquareWith(a, i, a[1].At(i))));
                }),
      UpdateRow("AdaBeliefUpdate", 2, true,
                [](A a, I i) {
                  return Mean(a, i) / (1 - std::pow(0.9, 3)) /
                         Root(SquareWith(a, i, a[1].At(i) - Mean(a, i)));
                }),
      {"AdamUpdate",
       {four, four, four, Positive({4}), {{}}},
       [](X x) {
         return Apply("AdamUpdate", {x[0], x[1], x[2], x[3], 3, x[4]}, {{"epsilon", 0.125}});
       },
       {4},
       AdamStep},
  };
}

}  // namespace pullback::table
