#include <cmath>
#include <numbers>

#include "ops/table/table.h"

namespace pullback::table {
namespace {

using Loss = std::function<Value(Value prediction, Value label, Value weights, LossReduce)>;
using Unreduced = std::function<double(A, int64_t row, int64_t column)>;
using R = LossReduce;

// A row for each mode. The unreduced loss is [3, columns], or [3] when `shape` says so.
void AddModes(Rows& rows, const std::string& name, const Draw& prediction, const Draw& label,
              const Extents& shape, const Loss& loss, const Unreduced& unreduced) {
  const int64_t columns = shape.size() == 2 ? shape[1] : 1;
  const auto weighted = [=](A a, int64_t row, int64_t column) {
    return a[2].values[row] * unreduced(a, row, column);
  };
  const auto sum = [=](A a, I) {
    return Total(3 * columns, [&](int64_t k) { return weighted(a, k / columns, k % columns); });
  };
  const auto add = [&](const char* variant, R mode, const Formula& expected) {
    rows.push_back({name + variant,
                    {prediction, label, Positive(shape.size() == 2 ? Extents{3, 1} : Extents{3})},
                    [=](X x) { return loss(x[0], x[1], x[2], mode); },
                    mode == R::kNone ? shape : Extents(),
                    expected});
  };
  add("_none", R::kNone, [=](A a, I i) { return weighted(a, i[0], i.size() == 2 ? i[1] : 0); });
  add("_sum", R::kSum, sum);
  add("_by_weight", R::kMeanByWeight, [=](A a, I i) {
    return sum(a, i) / Total(3 * columns, [&](int64_t k) { return a[2].values[k / columns]; });
  });
  add("_by_count", R::kMeanByNonzeroWeightCount,
      [=](A a, I i) { return sum(a, i) / static_cast<double>(3 * columns); });
}

void AddElementwise(Rows& rows, const std::string& name, const Loss& loss,
                    double (*formula)(double, double), const Draw& prediction = {{3, 4}},
                    const Draw& label = Chances({3, 4})) {
  AddModes(rows, name, prediction, label, {3, 4}, loss,
           [=](A a, int64_t r, int64_t c) { return formula(a[0](r, c), a[1](r, c)); });
}

Loss Plain(Value (*loss)(Operand, Operand, const LossOptions&)) {
  return [loss](Value p, Value y, Value w, R mode) { return loss(p, y, {w, mode}); };
}

double LogProbability(A a, int64_t row, int64_t k) {
  return a[0](row, k) - std::log(Total(4, [&](int64_t j) { return std::exp(a[0](row, j)); }));
}

double HuberOf(double d) { return std::abs(d) <= 0.8 ? d * d / 2 : 0.8 * std::abs(d) - 0.32; }

void AddElementwiseLosses(Rows& rows) {
  AddElementwise(
      rows, "ReduceLoss",
      [](Value p, Value y, Value w, R mode) { return ReduceLoss(p * y, {w, mode}); },
      [](double p, double y) { return p * y; });
  AddElementwise(
      rows, "ReduceLossTerms",
      [](Value p, Value y, Value w, R mode) {
        const auto [numerator, denominator] = ReduceLossTerms(p * y, {w, mode});
        return numerator / denominator;
      },
      [](double p, double y) { return p * y; });
  AddElementwise(rows, "SquaredError", Plain(SquaredError),
                 [](double p, double y) { return (p - y) * (p - y); });
  AddElementwise(rows, "AbsoluteDifference", Plain(AbsoluteDifference),
                 [](double p, double y) { return std::abs(p - y); });
  AddElementwise(rows, "Hinge", Plain(Hinge),
                 [](double x, double y) { return std::max(0.0, 1 - (2 * y - 1) * x); });
  AddElementwise(
      rows, "L2Loss", [](Value p, Value, Value w, R mode) { return L2Loss(p, {w, mode}); },
      [](double p, double) { return p * p / 2; });
  AddElementwise(
      rows, "Huber", [](Value p, Value y, Value w, R mode) { return Huber(p, y, {0.8, w, mode}); },
      [](double p, double y) { return HuberOf(p - y); });
  rows.push_back(Unary(
      "HuberPenalty", [](Operand x) { return Apply("HuberPenalty", {x}, {{"delta", 0.8}}); },
      HuberOf));
  AddElementwise(
      rows, "LogLoss",
      [](Value p, Value y, Value w, R mode) { return LogLoss(p, y, {0.01, w, mode}); },
      [](double p, double y) { return -y * std::log(p + 0.01) - (1 - y) * std::log(1.01 - p); },
      Chances({3, 4}));
  AddElementwise(
      rows, "LogPoisson",
      [](Value x, Value y, Value w, R mode) { return LogPoisson(x, y, {true, w, mode}); },
      [](double x, double y) {
        return std::exp(x) - y * x +
               (y > 1 ? y * std::log(y) - y + std::log(2 * std::numbers::pi * y) / 2 : 0);
      },
      {{3, 4}}, Positive({3, 4}));
  AddElementwise(
      rows, "SigmoidCrossEntropy",
      [](Value x, Value y, Value w, R mode) {
        return SigmoidCrossEntropy(x, y, {0.2, 3, w, mode});
      },
      [](double x, double y) {
        const double p = 1 / (1 + std::exp(-x));
        return -3 * (0.8 * y + 0.1) * std::log(p) - (0.9 - 0.8 * y) * std::log(1 - p);
      });
}

}  // namespace

Rows LossRows() {
  Rows rows;
  AddElementwiseLosses(rows);
  const Draw logits = {{3, 4}};
  const Draw chances = Chances({3, 4});
  AddModes(
      rows, "SoftmaxCrossEntropy", logits, chances, {3},
      [](Value x, Value y, Value w, R mode) {
        return SoftmaxCrossEntropy(x, y, {-1, 0.2, w, mode});
      },
      [](A a, int64_t r, int64_t) {
        return -Total(
            4, [&](int64_t k) { return (0.8 * a[1](r, k) + 0.05) * LogProbability(a, r, k); });
      });
  AddModes(
      rows, "SparseSoftmaxCrossEntropy", logits, Integers({3}, 0, 4), {3},
      [](Value x, Value y, Value w, R mode) {
        return SparseSoftmaxCrossEntropy(Transpose(x), y, {0, 0.2, w, mode});
      },
      [](A a, int64_t r, int64_t) {
        return -Total(4, [&](int64_t k) {
          return (static_cast<int64_t>(a[1](r)) == k ? 0.85 : 0.05) * LogProbability(a, r, k);
        });
      });
  rows.push_back({"SparseSoftmaxCrossEntropy_ignoring",
                  {{{9, 4}}, Integers({9}, 0, 3), Positive({9})},
                  [](X x) {
                    return SparseSoftmaxCrossEntropy(x[0], x[1],
                                                     {-1, 0.2, x[2], R::kMeanByWeight, 1});
                  },
                  {},
                  [](A a, I) {
                    const auto weight = [&](int64_t r) { return a[1](r) == 1 ? 0 : a[2](r); };
                    return -Total(36, [&](int64_t i) {
                      const double share = static_cast<int64_t>(a[1](i / 4)) == i % 4 ? 0.85 : 0.05;
                      return weight(i / 4) * share * LogProbability(a, i / 4, i % 4);
                    }) / Total(9, weight);
                  }});
  rows.push_back(
      {"LogSoftmaxAt",
       {logits, Integers({3}, 0, 4)},
       [](X x) { return Apply("LogSoftmaxAt", {x[0], x[1]}); },
       {3},
       [](A a, I i) { return LogProbability(a, i[0], static_cast<int64_t>(a[1](i[0]))); }});
  AddModes(
      rows, "CosineDistanceLoss", logits, chances, {3, 1},
      [](Value p, Value y, Value w, R mode) { return CosineDistanceLoss(p, y, {1, w, mode}); },
      [](A a, int64_t r, int64_t) {
        return 1 - Total(4, [&](int64_t k) { return a[0](r, k) * a[1](r, k); });
      });
  AddModes(
      rows, "KlDivergence", logits, chances, {3},
      [](Value p, Value y, Value w, R mode) { return KlDivergence(p, y, {1, w, mode}); },
      [](A a, int64_t r, int64_t) {
        return Total(4,
                     [&](int64_t k) { return a[1](r, k) * (std::log(a[1](r, k)) - a[0](r, k)); });
      });
  AddModes(rows, "PairwiseSquaredError", logits, chances, {3}, Plain(PairwiseSquaredError),
           [](A a, int64_t r, int64_t) {
             const auto error = [&](int64_t k) { return a[0](r, k) - a[1](r, k); };
             return Total(4,
                          [&](int64_t j) {
                            return Total(
                                j, [&](int64_t k) { return std::pow(error(j) - error(k), 2); });
                          }) /
                    6;
           });
  return rows;
}

}  // namespace pullback::table
