#include <bit>
#include <cmath>
#include <random>

#include "support/emitting.h"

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

// `op` is applied by kernels, in a nest, and unrolled to scalars and to short vectors.
template <typename T>
void ExpectWithinFourUlps(const std::vector<Tensor>& arguments,
                          const std::function<Value(const Values&)>& op,
                          const std::function<long double(size_t)>& exact) {
  Graph graph;
  Values x;
  Values pairs;
  for (const Tensor& argument : arguments) {
    x.push_back(graph.Variable("x" + std::to_string(x.size()), argument));
    pairs.push_back(Reshape(x.back(), {-1, 2}));
  }
  const auto by_rows = [&](const Values& rows) {
    return Scan({}, rows,
                [&](const Values&, const Values& row) { return ScanResult{{}, {op(row)}}; })
        .outputs[0];
  };
  std::vector<long double> expected;
  for (int64_t i = 0; i < arguments[0].size(); ++i) expected.push_back(exact(i));
  const auto expect = [&](const char* way, Value y, const CompileOptions& options) {
    const Tensor results = Compute(graph, {y}, {}, options)[0];
    for (size_t i = 0; const T actual : results.values<T>()) {
      if (UlpsApart(actual, expected[i++]) <= 4) continue;
      FAIL() << std::setprecision(17) << "at " << arguments[0].values<T>()[i - 1] << ", "
             << arguments.back().values<T>()[i - 1] << " it gives " << actual << " " << way
             << " on " << options.instruction_set;
    }
  };
  for (const std::string& set : InstructionSets()) {
    expect("by kernels", op(x), {.instruction_set = set, .machine_code = false});
  }
  for (const std::string& set : EmittingSets()) {
    expect("in a nest", op(x), {.instruction_set = set});
    expect("as scalars", by_rows(x), {.instruction_set = set});
    expect("in pairs", by_rows(pairs), {.instruction_set = set});
  }
}

template <typename T>
void ExpectWithinFourUlps(const Function& function) {
  const Tensor arguments = Arguments<T>();
  ExpectWithinFourUlps<T>(
      {arguments}, [&](const Values& x) { return function.op(x[0]); },
      [&](size_t i) { return function.exact(arguments.values<T>()[i]); });
}

// Each of some magnitudes against each other one, in all quadrants.
template <typename T>
void ExpectAtan2WithinFourUlps() {
  const Tensor arguments = Arguments<T>();
  std::vector<T> some(arguments.values<T>().begin(), arguments.values<T>().begin() + 50);
  for (const T few : {2, 3, 5, 7, 12}) some.push_back(few * std::numeric_limits<T>::denorm_min());
  for (size_t i = some.size(); i-- > 0;) some.push_back(-some[i]);
  std::vector<T> y;
  std::vector<T> x;
  for (const T each : some) {
    y.insert(y.end(), some.size(), each);
    x.insert(x.end(), some.begin(), some.end());
  }
  ExpectWithinFourUlps<T>(
      {Tensor(TensorView(y)), Tensor(TensorView(x))},
      [](const Values& both) { return Atan2(both[0], both[1]); },
      [&](size_t i) { return atan2l(y[i], x[i]); });
}

// Machine code raises to small multiples of ½ by squaring.
template <typename T>
void ExpectPowersWithinFourUlps() {
  const Tensor x = Arguments<T>();
  for (const double exponent : {-32.0, -7.5, -3.0, -0.5, 0.5, 1.5, 3.0, 4.0, 31.0, 31.5, 33.0}) {
    SCOPED_TRACE("exponent " + std::to_string(exponent));
    ExpectWithinFourUlps<T>(
        {x}, [&](const Values& base) { return Pow(base[0], exponent); },
        [&](size_t i) { return powl(x.values<T>()[i], exponent); });
  }
}

TEST(PowAccuracy, IsWithinFourUlpsInFloat32) { ExpectPowersWithinFourUlps<float>(); }
TEST(PowAccuracy, IsWithinFourUlpsInFloat64) { ExpectPowersWithinFourUlps<double>(); }

using DigammaAccuracy = EmitterTest;

TEST_F(DigammaAccuracy, IsThatOfThePlainEvaluator) {
  EXPECT_TRUE(MatchesThePlainEvaluator({Digamma(Data(Arguments<float>()))}, 1e-6));
  EXPECT_TRUE(MatchesThePlainEvaluator({Digamma(Data(Arguments<double>()))}, 1e-14));
}

TEST(Atan2Accuracy, IsWithinFourUlpsInFloat32) { ExpectAtan2WithinFourUlps<float>(); }
TEST(Atan2Accuracy, IsWithinFourUlpsInFloat64) { ExpectAtan2WithinFourUlps<double>(); }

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
