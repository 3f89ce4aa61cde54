#include <cmath>
#include <numbers>

#include "base/philox.h"
#include "ops/table/table.h"
#include "pullback/ops/distributions.h"
#include "pullback/ops/special.h"

namespace pullback::table {
namespace {

using std::exp;
using std::log;
using std::pow;
using std::numbers::pi;
using N = const Numbers&;

Row Each(std::string name, std::vector<Draw> inputs, std::function<Value(X)> build,
         std::function<double(N)> formula) {
  return {std::move(name), std::move(inputs), std::move(build), {2, 3}, [formula](A a, I i) {
            return formula(Collect(std::ssize(a), [&](int64_t k) { return a[k].At(i); }));
          }};
}

// For a function that rises.
double Invert(const std::function<double(double)>& f, double y, double low, double high) {
  for (int i = 0; i < 100; ++i) (f((low + high) / 2) < y ? low : high) = (low + high) / 2;
  return low;
}

double Phi(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double LogGamma(double x) { return log(std::tgamma(x)); }
double LogB(double a, double b) { return LogGamma(a) + LogGamma(b) - LogGamma(a + b); }

// By the trapezoidal rule, which is exact to rounding on a periodic function.
double Bessel(int order, double x) {
  return Total(64, [&](int64_t k) {
    const double angle = pi * static_cast<double>(k) / 32;
    return exp(x * std::cos(angle)) * std::cos(order * angle) / 64;
  });
}

// These two are power series.
double GammaTail(double a, double x) {
  return Total(100, [&](int64_t term) {
    const auto k = static_cast<double>(term);
    return exp((a + k) * log(x) - x - LogGamma(a + k + 1));
  });
}
double BetaTail(double a, double b, double x) {
  double sum = 0;
  double coefficient = 1;
  for (int k = 0; k < 800; ++k) {
    sum += coefficient * pow(x, a + k) / (a + k);
    coefficient *= (k + 1 - b) / (k + 1);
  }
  return sum * exp(-LogB(a, b));
}

double GammaQuantile(double a, double p) {
  return exp(Invert([a](double t) { return GammaTail(a, exp(t)); }, p, -200, 3));
}

double Slope(const std::function<double(double)>& f, double x) {
  constexpr double kStep = 3e-4;
  return (8 * (f(x + kStep) - f(x - kStep)) - f(x + 2 * kStep) + f(x - 2 * kStep)) / (12 * kStep);
}

// At seed 0 and step 0, for the node with stream 0.
double GammaDraw(double a, uint64_t operand, int64_t position) {
  const auto uniform = [&](uint64_t part) -> double {
    const uint64_t key = internal::FoldKey(internal::FoldKey(0, 0), 0);
    return internal::UniformDraw(part == 0 ? key : internal::FoldKey(key, part), position);
  };
  return GammaQuantile(a, uniform(2 * operand));
}

Row Drawn(const char* op, std::vector<Draw> inputs, Formula expected) {
  return {.name = op,
          .inputs = std::move(inputs),
          .build =
              [op](X x) {
                return Leaf(x, op, {{"shape", Shape{2, x[0].dim(0)}}, {"dtype", x[0].dtype()}}, x);
              },
          .shape = {2, 3},
          .expected = std::move(expected),
          .float64_tolerance = 1e-5};  // The formula leaves out a draw's lower bits.
}

const Draw kReal = {{2, 3}};
const Draw kPositive = Positive({2, 3});
const Draw kChance = Chances({2, 3});
const Draw kLocation = {{3}};
const Draw kScale = Positive({3});
// On both sides of where Stirling's series takes over.
const Draw kWide = {{2, 3}, 0.5, 16};

Rows SpecialRows() {
  return {
      Unary(
          "Erfinv", Erfinv, [](double y) { return Invert(erf, y, -5, 5); }, -0.95, 0.95),
      Unary("NormalCdf", NormalCdf, Phi),
      Unary(
          "NormalQuantile", NormalQuantile, [](double p) { return Invert(Phi, p, -5, 5); }, 0.02,
          0.98),
      Binary("Lbeta", Lbeta, LogB, 0.5, 16),
      Unary("BesselI0", BesselI0, [](double x) { return Bessel(0, x); }),
      Unary("BesselI1", BesselI1, [](double x) { return Bessel(1, x); }),
      Unary(
          "BesselI0e", BesselI0e, [](double x) { return Bessel(0, x) * exp(-std::abs(x)); }, -30,
          30),
      Unary(
          "BesselI1e", BesselI1e, [](double x) { return Bessel(1, x) * exp(-std::abs(x)); }, -30,
          30),
      Binary("Gammainc", Gammainc, GammaTail, 0.3, 5),
      Binary(
          "Gammaincc", Gammaincc, [](double a, double x) { return 1 - GammaTail(a, x); }, 0.3, 5),
      Binary("GammaincInv", GammaincInv, GammaQuantile, 0.3, 0.9),
      Each(
          "Betainc", {kScale, kPositive, kChance}, [](X x) { return Betainc(x[0], x[1], x[2]); },
          [](N v) { return BetaTail(v[0], v[1], v[2]); }),
      Each(
          "Betaincc", {kScale, kPositive, kChance}, [](X x) { return Betaincc(x[0], x[1], x[2]); },
          [](N v) { return 1 - BetaTail(v[0], v[1], v[2]); }),
      // A slope has one more derivative by the parameters, and the table takes two.
      Each(
          "GammaincSlope", {Integers({3}, 1, 4), Integers({2, 3}, 1, 5)},
          [](X x) {
            return Apply("GammaincSlope", {Cast(x[0], kFloat32), Cast(x[1], kFloat32)},
                         {{"by", internal::Ints{0}}});
          },
          [](N v) { return Slope([&](double a) { return GammaTail(a, v[1]); }, v[0]); }),
      Each(
          "BetaincSlope", {Integers({3}, 1, 4), Integers({2, 3}, 1, 5)},
          [](X x) {
            return Apply("BetaincSlope", {Cast(x[0], kFloat32), Cast(x[1], kFloat32), 0.25},
                         {{"by", internal::Ints{1}}});
          },
          [](N v) { return Slope([&](double b) { return BetaTail(v[0], b, 0.25); }, v[1]); }),
      Drawn("RandomGamma", {kScale},
            [](A a, I i) { return GammaDraw(a[0].At(i), 0, 3 * i[0] + i[1]); }),
      Drawn("RandomBeta", {kScale, kScale},
            [](A a, I i) {
              const double first = GammaDraw(a[0].At(i), 0, 3 * i[0] + i[1]);
              return first / (first + GammaDraw(a[1].At(i), 1, 3 * i[0] + i[1]));
            }),
      Drawn("RandomDirichlet", {kScale},
            [](A a, I i) {
              const auto gamma = [&](int64_t k) { return GammaDraw(a[0](k), 0, 3 * i[0] + k); };
              return gamma(i[1]) / Total(3, gamma);
            }),
  };
}

// For the density of (x − location) / scale.
Row Shifted(const std::string& name, Value (*op)(Operand, Operand, Operand),
            double (*standard)(double)) {
  return Each(
      name + "LogDensity", {kReal, kLocation, kScale}, [op](X x) { return op(x[0], x[1], x[2]); },
      [standard](N v) { return log(standard((v[0] - v[1]) / v[2]) / v[2]); });
}

Row OfThree(const std::string& name, std::vector<Draw> inputs,
            Value (*op)(Operand, Operand, Operand), double (*density)(double, double, double)) {
  return Each(
      name + "LogDensity", std::move(inputs), [op](X x) { return op(x[0], x[1], x[2]); },
      [density](N v) { return log(density(v[0], v[1], v[2])); });
}

double Bell(double z) { return exp(-z * z / 2) / std::sqrt(2 * pi); }
double Choose(double n, double k) { return exp(-LogB(k + 1, n - k + 1)) / (n + 1); }

Rows DensityRows() {
  using D = double;
  const auto count = [](X x) { return Cast(x[0], x[1].dtype()); };
  return {
      Shifted("Normal", NormalLogDensity, Bell),
      Shifted("Cauchy", CauchyLogDensity, [](D z) { return 1 / (pi + pi * z * z); }),
      Shifted("Laplace", LaplaceLogDensity, [](D z) { return exp(-std::abs(z)) / 2; }),
      Shifted("Logistic", LogisticLogDensity, [](D z) { return exp(-z) / pow(1 + exp(-z), 2); }),
      OfThree("LogNormal", {kPositive, kLocation, kScale}, LogNormalLogDensity,
              [](D x, D m, D s) { return Bell((log(x) - m) / s) / (s * x); }),
      OfThree("Uniform", {kReal, {{3}, -4, -3}, {{3}, 3, 4}}, UniformLogDensity,
              [](D, D low, D high) { return 1 / (high - low); }),
      OfThree("Gamma", {kPositive, kWide, kScale}, GammaLogDensity,
              [](D x, D a, D r) { return pow(r, a) * pow(x, a - 1) * exp(-r * x - LogGamma(a)); }),
      OfThree("InverseGamma", {kPositive, kWide, kScale}, InverseGammaLogDensity,
              [](D x, D a, D s) { return pow(s, a) * pow(x, -a - 1) * exp(-s / x - LogGamma(a)); }),
      OfThree("Weibull", {kPositive, kScale, {{3}, 1, 2}}, WeibullLogDensity,
              [](D x, D k, D s) { return k / s * pow(x / s, k - 1) * exp(-pow(x / s, k)); }),
      OfThree("Beta", {kChance, kWide, kScale}, BetaLogDensity,
              [](D x, D a, D b) { return pow(x, a - 1) * pow(1 - x, b - 1) * exp(-LogB(a, b)); }),
      Each(
          "StudentTLogDensity", {kReal, kWide, kLocation, kScale},
          [](X x) { return StudentTLogDensity(x[0], x[1], x[2], x[3]); },
          [](N v) {
            return LogGamma((v[1] + 1) / 2) - LogGamma(v[1] / 2) -
                   log(std::sqrt(v[1] * pi) * v[3]) -
                   (v[1] + 1) / 2 * log(1 + pow((v[0] - v[2]) / v[3], 2) / v[1]);
          }),
      Binary(
          "ExponentialLogDensity", ExponentialLogDensity,
          [](D x, D rate) { return log(rate * exp(-rate * x)); }, 0.2, 3),
      {"DirichletLogDensity",
       {kPositive, kScale},
       [](X x) { return DirichletLogDensity(x[0] / Sum(x[0], {{1}, true}), x[1]); },
       {2},
       [](A a, I i) {
         const double total = Total(3, [&](int64_t k) { return a[0](i[0], k); });
         return LogGamma(Total(3, a[1])) + Total(3, [&](int64_t k) {
                  return (a[1](k) - 1) * log(a[0](i[0], k) / total) - LogGamma(a[1](k));
                });
       }},
      {"MultivariateNormalLogDensity",
       {{{3, 2}}, {{2}}, {{2, 2}, 0.5, 2}},
       [](X x) { return MultivariateNormalLogDensity(x[0], x[1], x[2]); },
       {3},
       [](A a, I i) {
         const double first = (a[0](i[0], 0) - a[1](0)) / a[2](0, 0);
         const double second = (a[0](i[0], 1) - a[1](1) - a[2](1, 0) * first) / a[2](1, 1);
         return log(Bell(first) * Bell(second) / (a[2](0, 0) * a[2](1, 1)));
       }},
      Each(
          "BernoulliLogDensity", {Bools({2, 3}), Chances({3})},
          [=](X x) { return BernoulliLogDensity(count(x), x[1]); },
          [](N v) { return log(v[0] == 1 ? v[1] : 1 - v[1]); }),
      Each(
          "BinomialLogDensity", {Integers({2, 3}, 0, 16), Chances({3})},
          [=](X x) { return BinomialLogDensity(count(x), 15, x[1]); },
          [](N v) { return log(Choose(15, v[0]) * pow(v[1], v[0]) * pow(1 - v[1], 15 - v[0])); }),
      Each(
          "PoissonLogDensity", {Integers({2, 3}, 0, 16), kWide},
          [=](X x) { return PoissonLogDensity(count(x), x[1]); },
          [](N v) { return log(pow(v[1], v[0]) * exp(-v[1]) / std::tgamma(v[0] + 1)); }),
      Each(
          "NegativeBinomialLogDensity", {Integers({2, 3}, 0, 16), kWide, kScale},
          [=](X x) { return NegativeBinomialLogDensity(count(x), x[1], x[2]); },
          [](N v) {
            const double p = v[2] / (v[1] + v[2]);
            return -LogB(v[0] + 1, v[2]) + log(pow(p, v[2]) * pow(1 - p, v[0]) / (v[0] + v[2]));
          }),
  };
}

}  // namespace

Rows StatisticsRows() { return Concatenated({SpecialRows, DensityRows}); }

}  // namespace pullback::table
