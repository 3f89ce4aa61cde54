// The rows run at seed 0 and step 0, and each has one node that draws, which gets stream 0.
#include <cmath>
#include <numbers>

#include "base/philox.h"
#include "ops/table/table.h"

namespace pullback::table {
namespace {

using internal::FoldKey;
using internal::UniformDraw;

constexpr uint64_t kStepKey = FoldKey(0, 0);
constexpr uint64_t kNodeKey = FoldKey(kStepKey, 0);

int64_t Position(I i) { return 7 * i[0] + i[1]; }
double Kept(I i) { return UniformDraw(kNodeKey, Position(i)) >= 0.25 ? 1 : 0; }

double Gaussian(I i) {
  const double radius = std::sqrt(-2 * std::log(1 - UniformDraw(kNodeKey, Position(i))));
  return radius * std::cos(2 * std::numbers::pi * UniformDraw(FoldKey(kNodeKey, 2), Position(i)));
}

Row Noisy(std::string name, std::function<Value(X)> build, Formula expected) {
  return {std::move(name), {{{3, 7}}, {{3, 7}}}, std::move(build), {3, 7}, std::move(expected)};
}

// Normal draws are made in float32.
Row Rough(Row row) {
  row.float64_tolerance = 1e-5;
  return row;
}

}  // namespace

Rows RandomRows() {
  const DropoutOptions quarter = {.rate = 0.25};
  constexpr double kBeta = -1.7580993408473766;
  const double alpha = 1 / std::sqrt(0.75 + kBeta * kBeta * 0.75 * 0.25);
  const internal::Attributes shape = {{"shape", Shape{3, 7}}};
  return {
      Noisy(
          "Dropout", [=](X x) { return Dropout(x[0], quarter); },
          [](A a, I i) { return Kept(i) * a[0].At(i) / 0.75; }),
      Noisy(
          "Dropout_noise_shape",
          [](X x) { return Dropout(x[0], {.rate = 0.25, .noise_shape = {7}}); },
          [](A a, I i) { return Kept({0, i[1]}) * a[0].At(i) / 0.75; }),
      Noisy(
          "DropoutMask", [=](X x) { return DropoutMask(Dropout(x[0], quarter)); },
          [](A, I i) { return Kept(i); }),
      Noisy(
          "DropoutGrad", [=](X x) { return DropoutGrad(x[1], Dropout(x[0], quarter)); },
          [](A a, I i) { return Kept(i) * a[1].At(i) / 0.75; }),
      Noisy(
          "AlphaDropout", [=](X x) { return AlphaDropout(x[0], quarter); },
          [=](A a, I i) {
            return alpha * (Kept(i) != 0 ? a[0].At(i) : kBeta) - alpha * kBeta * 0.25;
          }),
      Noisy(
          "AlphaDropout_constants",
          [=](X x) { return AlphaDropout(x[0], quarter, {.alpha = 2, .alpha1 = 3, .beta = 4}); },
          [](A a, I i) { return Kept(i) != 0 ? 2 * a[0].At(i) + 3 : 11; }),
      Noisy(
          "AlphaDropoutGrad", [=](X x) { return DropoutGrad(x[1], AlphaDropout(x[0], quarter)); },
          [=](A a, I i) { return Kept(i) * alpha * a[1].At(i); }),
      Rough(Noisy(
          "GaussianDropout", [=](X x) { return GaussianDropout(x[0], quarter); },
          [](A a, I i) { return a[0].At(i) * (1 + Gaussian(i) / std::sqrt(3)); })),
      Rough(Noisy(
          "GaussianDropoutGrad",
          [=](X x) { return DropoutGrad(x[1], GaussianDropout(x[0], quarter)); },
          [](A a, I i) { return a[1].At(i) * (1 + Gaussian(i) / std::sqrt(3)); })),
      Rough(Noisy(
          "GaussianNoise", [](X x) { return GaussianNoise(x[0], {.stddev = 2}); },
          [](A a, I i) { return a[0].At(i) + 2 * Gaussian(i); })),
      Noisy(
          "RandomUniform", [=](X x) { return Leaf(x, "RandomUniform", shape); },
          [](A, I i) { return UniformDraw(kNodeKey, Position(i)); }),
      Noisy(
          "RandomNormal", [=](X x) { return Leaf(x, "RandomNormal", shape); },
          [](A, I i) { return Gaussian(i); }),
      {"RandomBernoulli",
       {Chances({7})},
       [=](X x) { return Leaf(x, "RandomBernoulli", shape, x); },
       {3, 7},
       [](A a, I i) { return UniformDraw(kNodeKey, Position(i)) < a[0].At(i); }},
      {"RandomKey",
       {{{}}},
       [](X x) { return Leaf(x, "RandomKey", {}) == static_cast<int64_t>(kStepKey); },
       {},
       [](A, I) { return 1; }},
      {"StreamKey",
       {{{}}},
       [](X x) {
         return Leaf(x, "StreamKey", {{"stream", 7}}) == static_cast<int64_t>(FoldKey(kStepKey, 7));
       },
       {},
       [](A, I) { return 1; }},
      {"FoldKey",
       {Integers({}, 5, 6)},
       [](X x) { return Apply("FoldKey", {x[0], 9}) == static_cast<int64_t>(FoldKey(5, 9)); },
       {},
       [](A, I) { return 1; }},
      {"UniformDraws",
       {Integers({}, 5, 6)},
       [](X x) { return Apply("UniformDraws", {x[0]}, {{"shape", Shape{150}}}); },
       {150},
       [](A, I i) { return UniformDraw(5, i[0]); }},
  };
}

}  // namespace pullback::table
