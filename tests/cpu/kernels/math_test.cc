#include <bit>
#include <cmath>
#include <random>

#include "support/testing.h"

namespace pullback {
namespace {

struct Function {
  const char* name;
  Value (*op)(Operand);
  long double (*exact)(long double);
};

void PrintTo(const Function& function, std::ostream* out) { *out << function.name; }

// Every magnitude, the stretch where results overflow, and the special values.
template <typename T>
Tensor Arguments() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {0,
                           1,
                           2,
                           0.5,
                           Limits::infinity(),
                           Limits::quiet_NaN(),
                           Limits::max(),
                           Limits::min(),
                           Limits::denorm_min(),
                           1e20,
                           2e38,
                           89};
  std::mt19937_64 random(1);
  std::uniform_real_distribution<T> unit(0, 1);
  for (int i = 0; i < 1500; ++i) {
    values.push_back(
        std::ldexp(unit(random),
                   static_cast<int>(random() % (2 * Limits::max_exponent)) - Limits::max_exponent));
    for (const T scale : {T{1}, T{4}, T{30}, T{1.2} * std::log(Limits::max())}) {
      values.push_back(scale * unit(random));
    }
    values.push_back(std::log(Limits::max()) + 2 * unit(random) - 1);
    values.push_back(
        1 + std::ldexp(unit(random) - T{0.5}, -static_cast<int>(random() % Limits::digits)));
  }
  for (size_t i = values.size(); i-- > 0;) values.push_back(-values[i]);
  return Tensor(TensorView(values));
}

template <typename T>
double UlpsApart(T actual, long double exact) {
  const T rounded = static_cast<T>(exact);
  if (std::isnan(rounded) || std::isnan(actual)) {
    return std::isnan(rounded) == std::isnan(actual) ? 0 : kInf;
  }
  if (std::isinf(rounded) || exact == 0) {
    return actual == rounded && std::signbit(actual) == std::signbit(rounded) ? 0 : kInf;
  }
  const T magnitude = std::abs(rounded);
  const T ulp =
      std::max(magnitude - std::nextafter(magnitude, T{0}), std::numeric_limits<T>::denorm_min());
  return static_cast<double>(std::abs(actual - exact) / ulp);
}

template <typename T>
void ExpectWithinFourUlps(const Function& function) {
  const Tensor arguments = Arguments<T>();
  Graph graph;
  const Value y = function.op(graph.Variable("x", arguments));
  for (const std::string& set : InstructionSets()) {
    const Tensor results = Compute(graph, {y}, {}, {.instruction_set = set})[0];
    for (size_t i = 0; const T x : arguments.values<T>()) {
      const T actual = results.values<T>()[i++];
      ASSERT_LE(UlpsApart(actual, function.exact(x)), 4)
          << std::setprecision(17) << "at " << x << " it gives " << actual << " on " << set;
    }
  }
}

class Accuracy : public testing::TestWithParam<Function> {};

TEST_P(Accuracy, IsWithinFourUlpsInFloat32) { ExpectWithinFourUlps<float>(GetParam()); }
TEST_P(Accuracy, IsWithinFourUlpsInFloat64) { ExpectWithinFourUlps<double>(GetParam()); }

INSTANTIATE_TEST_SUITE_P(Math, Accuracy,
                         testing::ValuesIn(std::vector<Function>{
                             {"Sqrt", Sqrt, sqrtl},
                             {"Exp", Exp, expl},
                             {"Expm1", Expm1, expm1l},
                             {"Log", Log, logl},
                             {"Log1p", Log1p, log1pl},
                             {"Sin", Sin, sinl},
                             {"Cos", Cos, cosl},
                             {"Tan", Tan, tanl},
                             {"Asin", Asin, asinl},
                             {"Acos", Acos, acosl},
                             {"Atan", Atan, atanl},
                             {"Sinh", Sinh, sinhl},
                             {"Cosh", Cosh, coshl},
                             {"Tanh", Tanh, tanhl},
                             {"Asinh", Asinh, asinhl},
                             {"Acosh", Acosh, acoshl},
                             {"Atanh", Atanh, atanhl},
                             {"Erf", Erf, erfl},
                             {"Erfc", Erfc, erfcl},
                             {"Lgamma", Lgamma, lgammal},
                             {"Floor", Floor, floorl},
                             {"Ceil", Ceil, ceill},
                             {"Trunc", Trunc, truncl},
                             {"Round", Round, roundl},
                             {"RoundEven", RoundEven, rintl},
                             {"Rsqrt", Rsqrt, [](long double x) { return 1 / sqrtl(x); }},
                             {"Sigmoid", Sigmoid, [](long double x) { return 1 / (1 + expl(-x)); }},
                             {"Softplus", Softplus,
                              [](long double x) { return x > 100 ? x : log1pl(expl(x)); }},
                             {"PowOfBase", [](Operand x) { return Pow(x, 2.5); },
                              [](long double x) { return powl(x, 2.5); }},
                             {"PowOfExponent", [](Operand x) { return Pow(1.5, x); },
                              [](long double x) { return powl(1.5, x); }},
                             {"Atan2", [](Operand x) { return Atan2(x, -1.5); },
                              [](long double x) { return atan2l(x, -1.5); }}}),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace pullback
