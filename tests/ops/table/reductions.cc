#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/table/table.h"

namespace pullback::table {
namespace {

using N = const Numbers&;

// The eight elements of a [2, 3, 4] array that position i of axis 1 reduces.
Numbers Slab(const Array& array, I i) {
  return Collect(8, [&](int64_t k) { return array(k / 4, i[0], k % 4); });
}

double SumOf(N x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double DotOf(N x, N y) { return std::inner_product(x.begin(), x.end(), y.begin(), 0.0); }
double IndexOf(N x, double value) {
  return static_cast<double>(std::ranges::find(x, value) - x.begin());
}
Numbers Each(N x, double (*f)(double)) {
  return Collect(std::ssize(x), [&](int64_t k) { return f(x[k]); });
}
Numbers Pairs(N x, N y, const std::function<double(double, double)>& f) {
  return Collect(std::ssize(x), [&](int64_t k) { return f(x[k], y[k]); });
}
double SquaredDeviations(N x) { return DotOf(x, x) - SumOf(x) * SumOf(x) / 8; }
double Cosine(N x, N y) { return DotOf(x, y) / std::sqrt(DotOf(x, x) * DotOf(y, y)); }

Row OfOne(std::string name, std::function<Value(Operand, const ReduceOptions&)> op,
          double (*formula)(N), Draw input = {{2, 3, 4}}) {
  return {std::move(name),
          {std::move(input)},
          [op = std::move(op)](X x) { return op(x[0], {.axes = {0, -1}}); },
          {3},
          [formula](A a, I i) { return formula(Slab(a[0], i)); }};
}

Row OfTwo(std::string name, Value (*op)(Operand, Operand, const ReduceOptions&),
          double (*formula)(N, N), const Draw& input = {{2, 3, 4}}) {
  Draw repeated = input;
  repeated.shape = {3, 4};
  return {std::move(name),
          {input, repeated},
          [op](X x) { return op(x[0], x[1], {.axes = {0, 2}}); },
          {3},
          [formula](A a, I i) { return formula(Slab(a[0], i), Slab(a[1], i)); }};
}

// Column i[1] of a [5, 3] array, in descending order.
Numbers Descending(const Array& array, I i) {
  Numbers column = Collect(5, [&](int64_t k) { return array(k, i[1]); });
  std::ranges::sort(column, std::greater());
  return column;
}

double PlaceOfRanked(A a, I i) {
  return IndexOf(Collect(5, [&](int64_t k) { return a[0](k, i[1]); }), Descending(a[0], i)[i[0]]);
}

double Recurrence(A a, I i) {
  double h = a[1](i[0], 0);
  for (int64_t k = 1; k <= i[1]; ++k) h = a[0](i[0], k) * h + a[1](i[0], k);
  return h;
}

double ProductOf(N x) { return std::accumulate(x.begin(), x.end(), 1.0, std::multiplies()); }

}  // namespace

Rows ReductionRows() {
  const Draw rare = {{2, 3, 4}, 0, 1.12, kBool};
  return {
      OfOne("Sum", Sum, SumOf),
      OfOne("Sum_int32", Sum, SumOf, {{2, 3, 4}, -9, 9, kInt32}),
      {"Sum_all",
       {{{2, 3}}},
       [](X x) { return Sum(x[0]); },
       {},
       [](A a, I) { return SumOf(a[0].values); }},
      {"Sum_kept",
       {{{2, 3}}},
       [](X x) { return Sum(x[0], {.axes = {0}, .keep_dims = true}); },
       {1, 3},
       [](A a, I i) { return a[0](0, i[1]) + a[0](1, i[1]); }},
      OfOne("Prod", Prod, ProductOf),
      {"PlainProd",
       {{{2, 3}}},
       [](X x) { return Apply("PlainProd", {x[0]}); },
       {},
       [](A a, I) { return ProductOf(a[0].values); }},
      OfOne("Mean", Mean, [](N x) { return SumOf(x) / 8; }),
      OfOne("Max", Max, [](N x) { return std::ranges::max(x); }),
      OfOne("Min", Min, [](N x) { return std::ranges::min(x); }),
      OfOne(
          "Any", Any, [](N x) { return std::ranges::max(x); }, rare),
      OfOne(
          "All", [](Operand x, const ReduceOptions& o) { return All(Not(x), o); },
          [](N x) { return 1 - std::ranges::max(x); }, rare),
      OfOne("LogSumExp", LogSumExp, [](N x) { return std::log(SumOf(Each(x, exp))); }),
      OfOne(
          "Var", [](Operand x, const ReduceOptions& o) { return Var(x, {o.axes}); },
          [](N x) { return SquaredDeviations(x) / 7; }),
      OfOne(
          "Std",
          [](Operand x, const ReduceOptions& o) {
            return Std(x, {.axes = o.axes, .correction = 0});
          },
          [](N x) { return std::sqrt(SquaredDeviations(x) / 8); }),
      OfOne("Norm1", Norm1, [](N x) { return SumOf(Each(x, fabs)); }),
      OfOne("Norm2", Norm2, [](N x) { return std::sqrt(DotOf(x, x)); }),
      OfOne("NormMax", NormMax, [](N x) { return std::ranges::max(Each(x, fabs)); }),
      {"Normalize",
       {{{3, 2}}},
       [](X x) { return Normalize(x[0], {1}); },
       {3, 2},
       [](A a, I i) { return a[0].At(i) / std::hypot(a[0](i[0], 0), a[0](i[0], 1)); }},
      OfTwo("Bias", Bias, [](N x, N y) { return SumOf(x) - SumOf(y); }),
      OfTwo("Dot", Dot, DotOf),
      OfTwo("CosineSimilarity", CosineSimilarity, Cosine),
      OfTwo("CosineDistance", CosineDistance, [](N x, N y) { return 1 - Cosine(x, y); }),
      OfTwo("EuclideanDistance", EuclideanDistance,
            [](N x, N y) { return std::sqrt(DotOf(x, x) - 2 * DotOf(x, y) + DotOf(y, y)); }),
      OfTwo("ManhattanDistance", ManhattanDistance,
            [](N x, N y) { return SumOf(Each(Pairs(x, y, std::minus()), fabs)); }),
      OfTwo(
          "JaccardDistance", JaccardDistance,
          [](N x, N y) { return 1 - SumOf(Pairs(x, y, fmin)) / SumOf(Pairs(x, y, fmax)); },
          Positive({2, 3, 4})),
      OfTwo(
          "HammingDistance", HammingDistance,
          [](N x, N y) { return SumOf(Pairs(x, y, std::not_equal_to())) / 8; },
          Integers({2, 3, 4}, 0, 3)),

      OfOne("ArgMax", ArgMax, [](N x) { return IndexOf(x, std::ranges::max(x)); }),
      OfOne("ArgMin", ArgMin, [](N x) { return IndexOf(x, std::ranges::min(x)); }),
      OfOne("ArgAbsMax", ArgAbsMax, [](N x) { return IndexOf(x, std::ranges::max(x, {}, fabs)); }),
      OfOne("ArgAbsMin", ArgAbsMin, [](N x) { return IndexOf(x, std::ranges::min(x, {}, fabs)); }),
      OfOne(
          "FirstIndex", FirstIndex, [](N x) { return SumOf(x) == 0 ? -1 : IndexOf(x, 1); }, rare),
      OfOne(
          "LastIndex", LastIndex, [](N x) { return 7 - IndexOf({x.rbegin(), x.rend()}, 1); }, rare),
      {"Sort",
       {{{5, 3}}},
       [](X x) { return Sort(x[0], {.axis = 0}); },
       {5, 3},
       [](A a, I i) { return Descending(a[0], i)[4 - i[0]]; }},
      {"ArgSort",
       {{{5, 3}}},
       [](X x) { return ArgSort(x[0], {.axis = 0, .descending = true}); },
       {5, 3},
       PlaceOfRanked},
      {"TopK",
       {{{5, 3}}},
       [](X x) { return TopK(x[0], 2, {.axis = 0}).values; },
       {2, 3},
       [](A a, I i) { return Descending(a[0], i)[i[0]]; }},
      {"TopK_indices",
       {{{5, 3}}},
       [](X x) { return TopK(x[0], 2, {.axis = 0}).indices; },
       {2, 3},
       PlaceOfRanked},
      {"RankRows",
       {{{4, 2}}},
       [](X x) { return Apply("RankRows", {x[0]}, {{"count", 1}}); },
       {4, 1},
       [](A a, I i) { return a[0](i[0], 1) < a[0](i[0], 0); }},

      {"CumSum",
       {{{5, 3}}},
       [](X x) { return CumSum(x[0], {.axis = 0}); },
       {5, 3},
       [](A a, I i) { return Total(i[0] + 1, [&](int64_t k) { return a[0](k, i[1]); }); }},
      {"CumProd",
       {{{2, 5}}},
       [](X x) { return CumProd(x[0]); },
       {2, 5},
       [](A a, I i) {
         return ProductOf(Collect(i[1] + 1, [&](int64_t k) { return a[0](i[0], k); }));
       }},
      {"CumProd_exclusive_reverse",
       {{{2, 5}}},
       [](X x) { return CumProd(x[0], {.exclusive = true, .reverse = true}); },
       {2, 5},
       [](A a, I i) {
         return ProductOf(Collect(4 - i[1], [&](int64_t k) { return a[0](i[0], 4 - k); }));
       }},
      {"LinearRecurrence",
       {{{5}}, {{2, 5}}},
       [](X x) { return LinearRecurrence(x[0], x[1]); },
       {2, 5},
       Recurrence},
      {"RecurRows",
       {{{2, 5}}, {{2, 5}}},
       [](X x) { return Squeeze(Apply("RecurRows", {Unsqueeze(x[0], 2), Unsqueeze(x[1], 2)}), 2); },
       {2, 5},
       Recurrence},
  };
}

}  // namespace pullback::table
