#include <complex>
#include <numbers>

#include "ops/table/table.h"
#include "pullback/ops/fourier.h"
#include "pullback/ops/interpolation.h"

namespace pullback::table {
namespace {

using Complex = std::complex<double>;

double PartOf(Complex z, int64_t part) { return part == 0 ? z.real() : z.imag(); }

// Part `part` of Σ x(j)·exp(2πi·jk / n).
double Dft(int64_t n, int64_t k, int64_t part, const std::function<Complex(int64_t)>& x) {
  return Total(n, [&](int64_t j) {
    const double turns = static_cast<double>(j * k) / static_cast<double>(n);
    return PartOf(x(j) * std::polar(1.0, 2 * std::numbers::pi * turns), part);
  });
}

// Element j of the real array of length n whose first frequencies are given.
double RealInverse(int64_t n, int64_t j, const std::function<Complex(int64_t)>& x) {
  return Dft(n, j, 0, [&](int64_t k) { return 2 * k <= n ? x(k) : conj(x(n - k)); }) /
         static_cast<double>(n);
}

Complex At(const Array& x, auto... index) { return {x(index..., 0), x(index..., 1)}; }

Row OfFixedSize(Row row) {
  row.named_dims = false;
  return row;
}

Rows FourierRows() {
  return {
      OfFixedSize(
          {"Fft",
           {{{36, 2}, -0.5, 0.5}},
           [](X x) { return Fft(x[0]); },
           {36, 2},
           [](A a, I i) { return Dft(36, -i[0], i[1], [&](auto j) { return At(a[0], j); }); }}),
      {"Ifft",
       {{{5, 3, 2}}},
       [](X x) { return Ifft(x[0], 0); },
       {5, 3, 2},
       [](A a, I i) { return Dft(5, i[0], i[2], [&](auto j) { return At(a[0], j, i[1]); }) / 5; }},
      {"Rfft",
       {{{3, 6}}},
       [](X x) { return Rfft(x[0]); },
       {3, 4, 2},
       [](A a, I i) { return Dft(6, -i[1], i[2], [&](auto j) { return a[0](i[0], j); }); }},
      {"Irfft",
       {{{4, 2}}},
       [](X x) { return Irfft(x[0], 6); },
       {6},
       [](A a, I i) { return RealInverse(6, i[0], [&](auto k) { return At(a[0], k); }); }},
      {"FourierRows",
       {{{1, 3, 2}}},
       [](X x) { return Apply("FourierRows", {x[0]}, {{"transposed", true}}); },
       {1, 3, 2},
       [](A a, I i) { return Dft(3, i[1], i[2], [&](auto j) { return At(a[0], 0, j); }); }},
      {"RealFourierRows",
       {{{3, 5, 1}}},
       [](X x) { return Apply("RealFourierRows", {x[0]}, {{"length", x[0].dim(1)}}); },
       {3, 3, 2},
       [](A a, I i) { return Dft(5, -i[1], i[2], [&](auto j) { return a[0](i[0], j, 0); }); }},
      {"ComplexProduct",
       {{{4, 3, 2}}, {{3, 2}}},
       [](X x) { return ComplexProduct(x[0], x[1]); },
       {4, 3, 2},
       [](A a, I i) { return PartOf(At(a[0], i[0], i[1]) * At(a[1], i[1]), i[2]); }},
      {"Stft",
       {{{7}}, {{4}}},
       [](X x) { return Stft(x[0], x[1], 3); },
       {3, 3, 2},
       [](A a, I i) {
         return Dft(4, -i[1], i[2], [&](int64_t j) {
           return a[1](j) * a[0](6 - std::abs(6 - std::abs(3 * i[0] + j - 2)));
         });
       }},
      {"Istft",
       {{{2, 3, 2}}, {{4}, 0.5, 1}},
       [](X x) { return Istft(x[0], x[1], 2, 6, {.center = false}); },
       {6},
       [](A a, I i) {
         double sum = 0;
         double weight = 0;
         for (const int64_t frame : {0, 1}) {
           const int64_t j = i[0] - 2 * frame;
           if (j < 0 || j >= 4) continue;
           sum += a[1](j) * RealInverse(4, j, [&](auto k) { return At(a[0], frame, k); });
           weight += a[1](j) * a[1](j);
         }
         return sum / weight;
       }},
  };
}

// Three knots, one in each of (−1.5, −1), (0, 0.5) and (1.5, 2).
double Knot(A a, int64_t k) { return a[1](k) + 1.5 * static_cast<double>(k - 1); }

Row Curve(std::string name, const InterpolateOptions& options, Formula expected) {
  return OfFixedSize({std::move(name),
                      {{{7}, -2.5, 2.5}, {{3}, 0, 0.5}, {{3, 2}}},
                      [options](X x) {
                        const Value knots = Stack({x[1][0] - 1.5, x[1][1], x[1][2] + 1.5});
                        return Interpolate(x[0], knots, x[2], options);
                      },
                      {7, 2},
                      std::move(expected)});
}

double Secant(A a, I i, int64_t piece) {
  return (a[2](piece + 1, i[1]) - a[2](piece, i[1])) / (Knot(a, piece + 1) - Knot(a, piece));
}

Rows InterpolationRows() {
  return {
      {"SearchSorted",
       {Integers({4, 3}, -2, 20)},
       [](X x) {
         return SearchSorted(2 * Leaf(x, "Iota", {{"size", Dim(10)}, {"dtype", kInt64}}), x[0]);
       },
       {4, 3},
       [](A a, I i) { return Total(10, [&](int64_t k) { return 2 * k < a[0].At(i); }); }},
      {"SearchSorted_rows",
       {{{3, 1}}, {{3, 4}}},
       [](X x) { return SearchSorted(Concat({x[0], x[0] + 1}, 1), x[1], {.right = true}); },
       {3, 4},
       [](A a, I i) { return (a[0].At(i) <= a[1].At(i)) + (a[0].At(i) + 1 <= a[1].At(i)); }},
      Curve("Interpolate", {.extrapolate = true},
            [](A a, I i) {
              const double offset = a[0](i[0]) - Knot(a, 1);
              return a[2](1, i[1]) + offset * Secant(a, i, offset < 0 ? 0 : 1);
            }),
      // A natural spline on three knots has one free curvature, at the middle one.
      Curve("Interpolate_cubic", {.method = Interpolation::kCubic},
            [](A a, I i) {
              const double curvature =
                  3 * (Secant(a, i, 1) - Secant(a, i, 0)) / (Knot(a, 2) - Knot(a, 0));
              const double x = std::clamp(a[0](i[0]), Knot(a, 0), Knot(a, 2));
              const int64_t end = x < Knot(a, 1) ? 0 : 2;
              const double width = Knot(a, 1) - Knot(a, end);
              const double t = (x - Knot(a, end)) / width;
              return (1 - t) * a[2](end, i[1]) + t * a[2](1, i[1]) +
                     curvature * width * width * (t * t * t - t) / 6;
            }),
  };
}

}  // namespace

Rows SignalRows() { return Concatenated({FourierRows, InterpolationRows}); }

}  // namespace pullback::table
