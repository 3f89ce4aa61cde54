#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/table/table.h"

namespace pullback::table {
namespace {

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }
double NormalCdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

// Σ 1 / (x + k)ᵖ by brute force, with the rest of the sum taken as an integral.
double ZetaSum(double power, double x) {
  constexpr int kTerms = 20000;
  return Total(kTerms, [&](int64_t k) { return std::pow(x + static_cast<double>(k), -power); }) +
         std::pow(x + kTerms - 0.5, 1 - power) / (power - 1);
}

double DigammaBySum(double x) {
  constexpr int kTerms = 40000;
  return std::log(x + kTerms - 0.5) -
         Total(kTerms, [&](int64_t k) { return 1 / (x + static_cast<double>(k)); });
}

// Small whole numbers, so that some pairs are equal.
Row Comparison(std::string name, Value (*op)(Operand, Operand),
               std::function<double(double, double)> formula) {
  Row row = Binary(std::move(name), op, std::move(formula));
  row.build = [op](X x) { return op(Floor(x[0]), Floor(x[1])); };
  row.expected = [compare = row.expected](std::vector<Array> a, I i) {
    for (Array& array : a) std::ranges::transform(array.values, array.values.begin(), floor);
    return compare(a, i);
  };
  return row;
}

Row OnDType(DType dtype, Row row) {
  for (Draw& input : row.inputs) input.dtype = dtype;
  return row;
}

Row Classifier(std::string name, Value (*op)(Operand), bool negative, bool zero, bool positive) {
  return Unary(
      std::move(name), [op](Operand x) { return op(Log(Floor(x))); },
      [=](double x) { return x < 0 ? negative : (x < 1 ? zero : positive); });
}

Rows ArithmeticRows() {
  return {
      Binary("Add", Add, std::plus()),
      Binary("Sub", Sub, std::minus()),
      Binary("ReverseSub", ReverseSub, [](double x, double y) { return y - x; }),
      Binary("Mul", Mul, std::multiplies()),
      Binary("MulOrZero", MulOrZero, std::multiplies()),
      Binary("Div", Div, std::divides(), 0.3, 3),
      Binary(
          "ReverseDiv", ReverseDiv, [](double x, double y) { return y / x; }, 0.3, 3),
      Binary("FloorDiv", FloorDiv, [](double x, double y) { return std::floor(x / y); }),
      Binary("Rem", Rem, fmod),
      Binary("Mod", Mod, [](double x, double y) { return x - y * std::floor(x / y); }),
      Binary("Pow", Pow, pow, 0.3, 2),
      Binary("Maximum", Maximum, fmax),
      Binary("Minimum", Minimum, fmin),
      OnDType(kInt32, Binary("Add_int32", Add, std::plus(), -99, 99)),
      OnDType(kInt64, Binary("Mul_int64", Mul, std::multiplies(), -99, 99)),
      OnDType(kInt32,
              Binary(
                  "Div_int32", Div, [](double x, double y) { return std::trunc(x / y); }, -30, -1)),
      OnDType(kInt64, Binary("Pow_int64", Pow, pow, 0, 6)),
      OnDType(kInt64, Binary("Maximum_int64", Maximum, fmax, -9, 9)),
      OnDType(kInt32, Unary("Abs_int32", Abs, fabs, -9, 9)),
      {"Clip",
       {{{3, 7}}, {{7}, -1, 0}, {{3, 1}, 0, 1}},
       [](X x) { return Clip(x[0], x[1], x[2]); },
       {3, 7},
       [](A a, I i) { return std::clamp(a[0].At(i), a[1].At(i), a[2].At(i)); }},
      Unary(
          "Mul_by_itself", [](Operand x) { return x * x; }, [](double x) { return x * x; }),
      Unary(
          "Sub_from_literal", [](Operand x) { return 3 - x; }, [](double x) { return 3 - x; }),
      Unary(
          "Pow_of_negative", [](Operand x) { return Pow(x, 3); },
          [](double x) { return x * x * x; }),
      Unary("Neg", Neg, std::negate()),
      Unary("Abs", Abs, fabs),
      Unary("Sign", Sign, [](double x) { return x < 0 ? -1 : 1; }),
      Unary("Square", Square, [](double x) { return x * x; }),
      Unary(
          "Reciprocal", Reciprocal, [](double x) { return 1 / x; }, 0.3, 3),
      Unary("OneMinus", OneMinus, [](double x) { return 1 - x; }),
      Unary("Floor", Floor, floor),
      Unary("Ceil", Ceil, ceil),
      Unary("Trunc", Trunc, trunc),
      Unary("Round", Round, round),
      Unary("RoundEven", RoundEven, nearbyint),
      Unary(
          "SetRange", [](Operand x) { return SetRange(x, -1, 0.5); },
          [](double x) { return x >= -1 && x <= 0.5 ? x : std::floor(1.5 * x) - 1; }),
      Unary(
          "SetRange_unit", [](Operand x) { return SetRange(x, 0, 1); },
          [](double x) { return x >= 0 && x <= 1 ? x : 0; }),
      Unary(
          "Cast", [](Operand x) { return Cast(x, kFloat64); }, std::identity()),
      Unary(
          "Cast_to_int32", [](Operand x) { return Cast(x, kInt32); }, trunc),
      Unary("Copy", Copy, std::identity()),
      Unary(
          "StopGradient", [](Operand x) { return x * StopGradient(x); },
          [](double x) { return x * x; }),
      {"PreventGradient",
       {{{5}, -9, 9, kInt32}},
       [](X x) { return Apply("PreventGradient", {x[0]}, {{"message", std::string("why")}}); },
       {5},
       [](A a, I i) { return a[0].At(i); }},
      Unary(
          "Frozen", [](Operand x) { return Apply("Frozen", {x}); }, std::identity()),
      Unary("ZerosLike", ZerosLike, [](double) { return 0; }),
      Unary("OnesLike", OnesLike, [](double) { return 1; }),
      Unary(
          "Check", [](Operand x) { return Check(x, x < 5, "too large"); }, std::identity()),
      {"Print",
       {{{2}}},
       [](X x) { return Print(x[0], "x"); },
       {2},
       [](A a, I i) { return a[0].At(i); }},
  };
}

Rows LogicRows() {
  return {
      Comparison("Equal", Equal, std::equal_to()),
      Comparison("NotEqual", NotEqual, std::not_equal_to()),
      Comparison("Less", Less, std::less()),
      Comparison("LessEqual", LessEqual, std::less_equal()),
      Comparison("Greater", Greater, std::greater()),
      Comparison("GreaterEqual", GreaterEqual, std::greater_equal()),
      OnDType(kInt32, Binary("LessEqual_int32", LessEqual, std::less_equal())),
      OnDType(kInt64, Binary("Less_int64", Less, std::less())),
      Unary(
          "Nonzero", [](Operand x) { return Apply("Nonzero", {Relu(x)}); },
          [](double x) { return x > 0 ? 1 : 0; }),
      Unary(
          "Hide",
          [](Operand x) {
            return Apply("Hide", {x, x.value() > 0}, {{"by", std::string("flat")}});
          },
          [](double x) { return x > 0 ? x : 0; }),
      Classifier("IsNan", IsNan, true, false, false),
      Classifier("IsInf", IsInf, false, true, false),
      Classifier("IsFinite", IsFinite, false, false, true),
      OnDType(kBool, Binary("And", And, std::logical_and(), 0, 2)),
      OnDType(kBool, Binary("Or", Or, std::logical_or(), 0, 2)),
      OnDType(kBool, Binary("Xor", Xor, std::not_equal_to(), 0, 2)),
      OnDType(kBool, Unary("Not", Not, std::logical_not(), 0, 2)),
      {"Where",
       {Bools({3, 7}), {{7}}, {{3, 1}}},
       [](X x) { return Where(x[0], x[1], x[2]); },
       {3, 7},
       [](A a, I i) { return a[a[0].At(i) != 0 ? 1 : 2].At(i); }},
  };
}

Rows MathRows() {
  return {
      Unary("Sqrt", Sqrt, sqrt, 0.2, 4),
      Unary(
          "Rsqrt", Rsqrt, [](double x) { return 1 / std::sqrt(x); }, 0.2, 4),
      Unary("Exp", Exp, exp),
      Unary("Expm1", Expm1, expm1),
      Unary("Log", Log, log, 0.2, 4),
      Unary("Log1p", Log1p, log1p, -0.8, 4),
      Unary("Sin", Sin, sin),
      Unary(
          "Sinc", Sinc, [](double x) { return std::sin(x) / x; }, -4, 4),
      Unary("Cos", Cos, cos),
      Unary("Tan", Tan, tan, -1.3, 1.3),
      Unary("Asin", Asin, asin, -0.9, 0.9),
      Unary("Acos", Acos, acos, -0.9, 0.9),
      Unary("Atan", Atan, atan),
      Binary("Atan2", Atan2, atan2),
      Unary("Sinh", Sinh, sinh),
      Unary("Cosh", Cosh, cosh),
      Unary("Tanh", Tanh, tanh),
      Unary("Asinh", Asinh, asinh),
      Unary("Acosh", Acosh, acosh, 1.1, 4),
      Unary("Atanh", Atanh, atanh, -0.9, 0.9),
      Unary("Erf", Erf, erf),
      Unary("Erfc", Erfc, erfc),
      Unary(
          "LogNormalCdf", LogNormalCdf, [](double x) { return std::log(NormalCdf(x)); }, -4, 4),
      Unary(
          "LogNormalCdf_tail", LogNormalCdf, [](double x) { return std::log(NormalCdf(x)); }, -35,
          -5),
      Unary(
          "Lgamma", Lgamma, [](double x) { return std::log(std::abs(std::tgamma(x))); }, 0.2, 6),
      Unary("Digamma", Digamma, DigammaBySum, 0.2, 6),
      Unary("Digamma_negative", Digamma, DigammaBySum, -2.9, -2.1),
      Unary(
          "Polygamma", [](Operand x) { return Polygamma(2, x); },
          [](double x) { return -2 * ZetaSum(3, x); }, 0.5, 6),
  };
}

Rows ActivationRows() {
  const auto exponential = [](A a, I i, int64_t k) { return std::exp(a[0](i[0], k, i[2])); };
  const auto softmax = [=](A a, I i) {
    return exponential(a, i, i[1]) / Total(3, [&](int64_t k) { return exponential(a, i, k); });
  };
  return {
      Unary("Relu", Relu, [](double x) { return std::max(x, 0.0); }),
      Unary(
          "Relu6", Relu6, [](double x) { return std::clamp(x, 0.0, 6.0); }, -3, 9),
      Binary("LeakyRelu", LeakyRelu, [](double x, double slope) { return x > 0 ? x : slope * x; }),
      Unary(
          "Elu", [](Operand x) { return Elu(x, 0.7); },
          [](double x) { return x > 0 ? x : 0.7 * (std::exp(x) - 1); }),
      Unary(
          "Celu", [](Operand x) { return Celu(x, 0.7); },
          [](double x) { return x > 0 ? x : 0.7 * (std::exp(x / 0.7) - 1); }),
      Unary("Selu", Selu,
            [](double x) {
              return x > 0 ? 1.0507009873554805 * x : 1.7580993408473766 * (std::exp(x) - 1);
            }),
      Unary("Gelu", Gelu, [](double x) { return x * NormalCdf(x); }),
      Unary("GeluTanh", GeluTanh,
            [](double x) {
              return x / 2 * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
            }),
      Unary("Silu", Silu, [](double x) { return x * Logistic(x); }),
      Unary("Mish", Mish, [](double x) { return x * std::tanh(std::log(1 + std::exp(x))); }),
      Unary("Sigmoid", Sigmoid, Logistic),
      Unary("LogSigmoid", LogSigmoid, [](double x) { return std::log(Logistic(x)); }),
      Unary("Softplus", Softplus, [](double x) { return std::log(1 + std::exp(x)); }),
      Unary("Softsign", Softsign, [](double x) { return x / (1 + std::abs(x)); }),
      Unary("HardTanh", HardTanh, [](double x) { return std::clamp(x, -1.0, 1.0); }),
      Unary(
          "HardSigmoid", HardSigmoid, [](double x) { return std::clamp(x / 6 + 0.5, 0.0, 1.0); },
          -5, 5),
      Unary(
          "HardSwish", HardSwish, [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); },
          -5, 5),
      {"Softmax", {{{2, 3, 4}}}, [](X x) { return Softmax(x[0], 1); }, {2, 3, 4}, softmax},
      {"LogSoftmax",
       {{{2, 3, 4}}},
       [](X x) { return LogSoftmax(x[0], -2); },
       {2, 3, 4},
       [=](A a, I i) { return std::log(softmax(a, i)); }},
  };
}

}  // namespace

Rows ElementwiseRows() {
  return Concatenated({ArithmeticRows, LogicRows, MathRows, ActivationRows});
}

}  // namespace pullback::table
