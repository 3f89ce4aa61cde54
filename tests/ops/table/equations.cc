// Equations whose solutions have a closed form.
#include "pullback/ops/equations.h"

#include <cmath>

#include "equations/computed_gradient.h"
#include "ops/table/table.h"

namespace pullback::table {
namespace {

// Of the matrix [[d₀, c], [−c, d₁]], or with c on both sides. The inputs are d, c and b.
Row TwoByTwo(std::string name, bool symmetric, LinearSolver solver) {
  return {std::move(name),
          {{{2}, 2, 3}, {{}, -1, 1}, {{2}}},
          [=](X x) {
            const auto product = [&](Value v) {
              return x[0] * v + x[1] * Reshape(Stack({v[1], symmetric ? v[0] : -v[0]}), v.shape());
            };
            return LinearSolve(product, x[2], solver);
          },
          {2},
          [=](A a, I i) {
            const std::array corners = {a[1](), symmetric ? a[1]() : -a[1]()};
            return (a[0](1 - i[0]) * a[2](i[0]) - corners[i[0]] * a[2](1 - i[0])) /
                   (a[0](0) * a[0](1) - corners[0] * corners[1]);
          },
          false};
}

// y′ = −k·t·y. The inputs are the first y, k and the last time.
Row Decay(std::string name, OdeMethod method) {
  return {
      std::move(name),
      {Positive({}), {{}, 0.2, 0.5}, {{}, 0.3, 0.6}},
      [=](X x) {
        const double tolerance = x[0].dtype() == kFloat32 ? 1e-6 : 1e-10;
        return Odeint(
            [&](Value t, Value y) { return -x[1] * t * y; }, x[0], Stack({0, x[2] / 2, x[2]}),
            {.method = method, .relative_tolerance = tolerance, .absolute_tolerance = tolerance});
      },
      {3},
      [](A a, I i) {
        return a[0]() * std::exp(-a[1]() * std::pow(a[2]() * static_cast<double>(i[0]), 2) / 8);
      }};
}

}  // namespace

Rows EquationRows() {
  return {
      TwoByTwo("LinearSolve", false, Gmres()),
      TwoByTwo("LinearSolve_conjugate_gradients", true, ConjugateGradients()),
      {"Root",
       {Positive({})},
       [](X x) { return Root([&](Value y) { return y * y * y - x[0]; }, OnesLike(x[0])); },
       {},
       [](A a, I) { return std::cbrt(a[0]()); }},
      {"Root_fixed_point",
       {Positive({})},
       [](X x) { return FixedPoint([&](Value y) { return (y + x[0] / y) / 2; }, x[0]); },
       {},
       [](A a, I) { return std::sqrt(a[0]()); }},
      Decay("Odeint", OdeMethod::kDormandPrince),
      Decay("Odeint_stiff", OdeMethod::kRosenbrock),
      {"ComputedGradient",
       {{{3}}, {{}}, {{3}}},
       [](X x) {
         return internal::Build("ComputedGradient", {x[0]}, [&](internal::Builder&) {
           return internal::ComputedGradient(
               [](X in) { return Values{Sin(in[0] * in[1])}; },
               [](X in) { return Values{StopGradient(in[2] * in[1] * Cos(in[0] * in[1]))}; },
               {x[0], x[1]}, {x[2]}, {0});
         });
       },
       {3},
       [](A a, I i) { return a[2].At(i) * a[1]() * std::cos(a[0].At(i) * a[1]()); }},
      {"Report",
       {Positive({3})},
       [](X x) {
         return Where(Apply("Report", {x[0] > 0, x[0]}, {{"message", std::string("at ")}}), x[0],
                      0);
       },
       {3},
       [](A a, I i) { return a[0].At(i); }},
  };
}

}  // namespace pullback::table
