// Control flow, and the functions that are stored as a Scan.
#include <cmath>

#include "base/strided.h"
#include "ops/table/table.h"

namespace pullback::table {
namespace {

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

// h ← tanh(h·w + x[t]), with an integer counter beside it, and h·(steps so far) as each output.
ScanResult Filter(X x, bool reverse) {
  const auto step = [&](const Values& carries, const Values& rows) {
    const Value h = Tanh(carries[1] * x[2] + rows[0]);
    return ScanResult{{carries[0] + 1, h}, {h * Cast(carries[0] + 1, h.dtype())}};
  };
  return Scan({Cast(ZerosLike(x[2]), kInt32), x[0]}, {x[1]}, step, {.reverse = reverse});
}

double Filtered(A a, int64_t column, int64_t steps, bool reverse) {
  double h = a[0](column);
  for (int64_t t = 0; t < steps; ++t) h = std::tanh(h * a[2]() + a[1](reverse ? 3 - t : t, column));
  return h;
}

// Each row multiplies the carry by all of its elements, or adds their sum if its first is negative.
Value Nested(X x) {
  const auto multiply = [](const Values& carries, const Values& element) {
    return ScanResult{{carries[0] * element[0]}};
  };
  return Scan({x[0]}, {x[1]},
              [&](const Values& carries, const Values& row) {
                return ScanResult{Cond(
                    Select(row[0], 0, 0) < 0, [&] { return Values{carries[0] + Sum(row[0])}; },
                    [&] { return Scan(carries, row, multiply).carries; })};
              })
      .carries[0];
}

double NestedValue(A a, I /*i*/) {
  double value = a[0]();
  for (int64_t row = 0; row < 6; ++row) {
    for (int64_t k = 0; k < 2; ++k) {
      value = a[1](row, 0) < 0 ? value + a[1](row, k) : value * a[1](row, k);
    }
  }
  return value;
}

// The hidden state of two units after some steps. The inputs are x, both weights and both biases.
Numbers Recurrent(A a, int64_t example, const std::vector<int64_t>& times, bool lstm) {
  Numbers h = {0, 0};
  Numbers c = {0, 0};
  for (const int64_t t : times) {
    const Numbers before = h;
    for (int64_t unit = 0; unit < 2; ++unit) {
      const auto input = [&](int64_t gate) {
        return a[3](2 * gate + unit) +
               Total(5, [&](int64_t k) { return a[0](t, example, k) * a[1](k, 2 * gate + unit); });
      };
      const auto state = [&](int64_t gate) {
        return a[4](2 * gate + unit) +
               Total(2, [&](int64_t k) { return before[k] * a[2](k, 2 * gate + unit); });
      };
      const auto open = [&](int64_t gate) { return Logistic(input(gate) + state(gate)); };
      if (lstm) c[unit] = open(1) * c[unit] + open(0) * std::tanh(input(2) + state(2));
      h[unit] =
          lstm ? open(3) * std::tanh(c[unit])
               : (1 - open(1)) * std::tanh(input(2) + open(0) * state(2)) + open(1) * before[unit];
    }
  }
  return h;
}

std::vector<Draw> RecurrentInputs(int64_t gates) {
  return {{{3, 4, 5}, -1, 1},
          {{5, 2 * gates}, -1, 1},
          {{2, 2 * gates}, -1, 1},
          {{2 * gates}},
          {{2 * gates}}};
}

// Adds up every path that reads as the labels once repeats and blanks are removed.
double CtcByEnumeration(A a, I i) {
  const int64_t example = i[0];
  const Numbers labels =
      Collect(static_cast<int64_t>(a[3](example)), [&](int64_t k) { return a[1](example, k); });
  const Extents choices(static_cast<size_t>(a[2](example)), 3);
  Extents path(choices.size(), 0);
  double total = 0;
  do {
    Numbers read;
    double chance = 1;
    for (int64_t t = 0; t < std::ssize(path); ++t) {
      if (path[t] != 0 && (t == 0 || path[t] != path[t - 1])) {
        read.push_back(static_cast<double>(path[t]));
      }
      chance *= std::exp(a[0](t, example, path[t])) /
                Total(3, [&](int64_t k) { return std::exp(a[0](t, example, k)); });
    }
    if (read == labels) total += chance;
  } while (internal::NextIndex(path, choices));
  return -std::log(total);
}

Row Branching(std::string name, double low, double high) {
  return {std::move(name),
          {{{}, low, high}, {{3}}, {{3}}},
          [](X x) {
            return Cond(
                x[0] > 0, [&] { return Values{Sin(x[1]) * x[0]}; },
                [&] { return Values{x[2] * x[1]}; })[0];
          },
          {3},
          [](A a, I i) {
            return a[0]() > 0 ? std::sin(a[1].At(i)) * a[0]() : a[2].At(i) * a[1].At(i);
          }};
}

}  // namespace

Rows ControlFlowRows() {
  const std::vector<Draw> filter = {{{3}}, {{4, 3}}, {{}}};
  return {
      {"Scan",
       filter,
       [](X x) { return Filter(x, false).carries[1]; },
       {3},
       [](A a, I i) { return Filtered(a, i[0], 4, false); }},
      {"Scan_outputs_reversed",
       filter,
       [](X x) { return Filter(x, true).outputs[0]; },
       {4, 3},
       [](A a, I i) { return Filtered(a, i[1], 4 - i[0], true) * static_cast<double>(4 - i[0]); }},
      {"Scan_nested", {{{}}, {{6, 2}}}, Nested, {}, NestedValue},
      {"Scan_lstm",
       RecurrentInputs(4),
       [](X x) { return Lstm(x[0], {x[1], x[2], x[3], x[4]}).hidden; },
       {4, 2},
       [](A a, I i) { return Recurrent(a, i[0], {0, 1, 2}, true)[i[1]]; },
       false},
      {"Scan_gru",
       RecurrentInputs(3),
       [](X x) {
         return Select(Gru(x[0], {x[1], x[2], x[3], x[4]}, {.reverse = true}).outputs, 0, 1);
       },
       {4, 2},
       [](A a, I i) { return Recurrent(a, i[0], {2, 1}, false)[i[1]]; },
       false},
      {"Scan_ctc",
       {{{5, 6, 3}}, Integers({6, 2}, 1, 3), Integers({6}, 3, 6), Integers({6}, 0, 3)},
       [](X x) { return CtcLoss(x[0], x[1], x[2], x[3], {.reduce = LossReduce::kNone}); },
       {6},
       CtcByEnumeration},
      {"Checkpoint",
       {{{3}}, {{}}},
       [](X x) { return Checkpoint(x, [](X in) { return Values{Sin(in[0] * in[1])}; })[0]; },
       {3},
       [](A a, I i) { return std::sin(a[0].At(i) * a[1]()); }},
      {"After",
       {{{3}}, {{2, 2}}},
       [](X x) { return Apply("After", {x[0], x[1]}); },
       {3},
       [](A a, I i) { return a[0].At(i); }},
      {"Barrier",
       {{{3}}, {{}}},
       [](X x) { return Apply("Barrier", {x[0], x[1]}); },
       {3},
       [](A a, I i) { return a[0].At(i); }},
      {"CustomGradient",
       {{{3}}, {{}}},
       [](X x) {
         return CustomGradient(
             x, [](X in) { return Values{StopGradient(Exp(in[0] * in[1]))}; },
             [](X in, X y, X g) {
               return Values{g[0] * y[0] * in[1], Sum(g[0] * y[0] * in[0])};
             })[0];
       },
       {3},
       [](A a, I i) { return std::exp(a[0].At(i) * a[1]()); }},
      Branching("Cond_true", 1, 2),
      Branching("Cond_false", -2, -1),
      {"Lockstep",
       {{{}, -1, 1}},
       [](X x) {
         const Values both = internal::Apply("Lockstep", 2, {x[0] > 0});
         return Where(both[0] & both[1], Square(x[0]), x[0]);
       },
       {},
       [](A a, I) { return a[0]() > 0 ? a[0]() * a[0]() : a[0](); }},
      {"While",
       {Positive({3}), {{}, 1.3, 1.6}},
       [](X x) {
         return While(
             {x[0]}, [](X now) { return Sum(now[0]) < 20; },
             [&](X now) { return Values{now[0] * x[1]}; }, {.max_iterations = 20})[0];
       },
       {3},
       [](A a, I i) {
         return a[0].At(i) *
                std::pow(a[1](), std::ceil(std::log(20 / (a[0](0) + a[0](1) + a[0](2))) /
                                           std::log(a[1]())));
       }},
  };
}

}  // namespace pullback::table
