#include "base/real_dim.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "base/dim_polynomial.h"
#include "base/limits.h"

namespace pullback::internal {
namespace {

// Fractions with a power of 2 up to this as their denominator are taken to be exact in float32.
constexpr int64_t kLargestDenominator = 1 << 10;
constexpr double kLargestExactNumerator = 1 << 24;

struct Ratio {
  bool IsExact() const {
    return denominator.is_known() && denominator.size() > 0 &&
           kLargestDenominator % denominator.size() == 0;
  }

  Dim numerator;
  Dim denominator = 1;
};

std::optional<Ratio> RatioOf(double number) {
  for (int64_t denominator = 1; denominator <= kLargestDenominator; denominator *= 2) {
    const double numerator = number * static_cast<double>(denominator);
    if (numerator == std::floor(numerator) && std::abs(numerator) <= kLargestExactNumerator) {
      return Ratio{std::llround(numerator), denominator};
    }
  }
  return std::nullopt;
}

// The fraction of which x is the nearest float. Rounding once moves none past a whole number.
std::optional<Ratio> RatioOf(const RealDim& x) {
  if (const std::optional<double> number = x.AsNumber()) return RatioOf(*number);
  const DimFactor& factor = *Dim::Polynomial::OnlyFactor(x.bits());
  if (factor.Is("float")) return Ratio{factor.a};
  std::optional<Ratio> a = RatioOf(RealDim::FromBits(factor.a));
  if (factor.Is("single")) return a;
  const std::optional<Ratio> b = RatioOf(RealDim::FromBits(factor.b));
  if (!a || !b || !a->IsExact() || !b->IsExact()) return std::nullopt;
  if (factor.Is("fadd")) {
    return Ratio{a->numerator * b->denominator + b->numerator * a->denominator,
                 a->denominator * b->denominator};
  }
  if (factor.Is("fmul")) {
    const size_t terms =
        Dim::Polynomial::Of(a->numerator).size() * Dim::Polynomial::Of(b->numerator).size();
    if (terms > kMaxDimTerms) return std::nullopt;
    return Ratio{a->numerator * b->numerator, a->denominator * b->denominator};
  }
  if (!factor.Is("fdiv") || b->numerator == 0) return std::nullopt;
  return Ratio{a->numerator * b->denominator, a->denominator * b->numerator};
}

int64_t Saturated(double whole) {
  constexpr double kLargest = 0x1p62;
  return std::isnan(whole) ? 0 : static_cast<int64_t>(std::clamp(whole, -kLargest, kLargest));
}

RealDim Combined(std::string_view name, const RealDim& a, const RealDim& b,
                 double (*on_numbers)(double, double)) {
  const std::optional<double> x = a.AsNumber();
  const std::optional<double> y = b.AsNumber();
  if (x && y) return RealDim(on_numbers(*x, *y));
  const RealDim result = RealDim::FromBits(OpaqueCall(name, a.bits(), b.bits()));
  const std::optional<Dim> whole = result.AsWhole();
  return whole ? RealDim(*whole) : result;
}

RealDim Sum(const RealDim& a, const RealDim& b) { return a + b; }
RealDim Product(const RealDim& a, const RealDim& b) { return a * b; }
RealDim Quotient(const RealDim& a, const RealDim& b) { return a / b; }

template <auto kFunction>
constexpr DimFunction OnTwoReals(std::string_view name) {
  const auto apply = [](const Dim& a, const Dim& b) {
    return std::invoke(kFunction, RealDim::FromBits(a), RealDim::FromBits(b)).bits();
  };
  return {name, apply, 2, true, true};
}

template <auto kMethod>
constexpr DimFunction Rounding(std::string_view name) {
  return {name, [](const Dim& a, const Dim&) { return (RealDim::FromBits(a).*kMethod)(); }, 1,
          true};
}

constexpr auto kFunctions = std::to_array<DimFunction>(
    {{"min", [](const Dim& a, const Dim& b) { return MinDim(a, b); }},
     {"max", [](const Dim& a, const Dim& b) { return MaxDim(a, b); }},
     {"float", [](const Dim& a, const Dim&) { return RealDim(a).bits(); }, 1, false, true},
     {"single", [](const Dim& a, const Dim&) { return RealDim::FromBits(a).Single().bits(); }, 1,
      true, true},
     OnTwoReals<Sum>("fadd"),
     OnTwoReals<Product>("fmul"),
     OnTwoReals<Quotient>("fdiv"),
     OnTwoReals<&RealDim::Pow>("fpow"),
     OnTwoReals<&RealDim::Min>("fmin"),
     OnTwoReals<&RealDim::Max>("fmax"),
     Rounding<&RealDim::Floor>("floor"),
     Rounding<&RealDim::Ceil>("ceil"),
     Rounding<&RealDim::RoundEven>("round")});

}  // namespace

const DimFunction* FindDimFunction(std::string_view name) {
  const auto* found = std::ranges::find(kFunctions, name, &DimFunction::name);
  return found == kFunctions.end() ? nullptr : found;
}

Dim OpaqueCall(std::string_view function, const Dim& a, const Dim& b) {
  const DimFunction* found = FindDimFunction(function);
  const auto text = [&](const Dim& operand) {
    if (!found->takes_reals || !operand.is_known()) return operand.ToString();
    std::array<char, 32> digits = {};
    std::to_chars(digits.begin(), digits.end(), std::bit_cast<double>(operand.size()));
    return std::string(digits.data());
  };
  const std::string second = found->arity == 2 ? "," + text(b) : "";
  return Dim::Polynomial::ToDim(
      DimFactor{absl::StrCat(std::string(function), "(", text(a), second, ")"), found, a, b});
}

RealDim::RealDim(double number) : bits_(std::bit_cast<int64_t>(number)) {}

RealDim::RealDim(const Dim& whole)
    : bits_(whole.is_known() ? RealDim(static_cast<double>(whole.size())).bits_
                             : OpaqueCall("float", whole)) {}

RealDim RealDim::FromBits(Dim bits) {
  RealDim real(0.0);
  real.bits_ = std::move(bits);
  return real;
}

std::optional<double> RealDim::AsNumber() const {
  return bits_.is_known() ? std::optional(std::bit_cast<double>(bits_.size())) : std::nullopt;
}

std::optional<Dim> RealDim::AsWhole() const {
  const std::optional<Ratio> ratio = RatioOf(*this);
  if (!ratio) return std::nullopt;
  const Dim quotient = ratio->numerator / ratio->denominator;
  return quotient * ratio->denominator == ratio->numerator ? std::optional(quotient) : std::nullopt;
}

Dim RealDim::Floor() const {
  if (const std::optional<double> number = AsNumber()) return Saturated(std::floor(*number));
  const std::optional<Ratio> ratio = RatioOf(*this);
  return ratio ? ratio->numerator / ratio->denominator : OpaqueCall("floor", bits_);
}

Dim RealDim::Ceil() const {
  if (const std::optional<double> number = AsNumber()) return Saturated(std::ceil(*number));
  const std::optional<Ratio> ratio = RatioOf(*this);
  if (!ratio) return OpaqueCall("ceil", bits_);
  const auto& [numerator, denominator] = *ratio;
  return IsNonNegative(denominator) ? (numerator + denominator - 1) / denominator
                                    : 0 - (0 - numerator) / denominator;
}

Dim RealDim::Trunc() const {
  const Dim floor = Floor();
  return floor == Ceil() ? floor : MaxDim(floor, 0) + MinDim(Ceil(), 0);
}

Dim RealDim::RoundEven() const {
  if (const std::optional<double> number = AsNumber()) return Saturated(std::nearbyint(*number));
  return AsWhole().value_or(OpaqueCall("round", bits_));
}

RealDim RealDim::Single() const {
  if (const std::optional<double> number = AsNumber()) return RealDim(static_cast<float>(*number));
  const bool is_single = AsWhole() || Dim::Polynomial::OnlyFactor(bits_)->Is("single");
  return is_single ? *this : FromBits(OpaqueCall("single", bits_));
}

RealDim operator+(const RealDim& a, const RealDim& b) {
  return Combined("fadd", a, b, [](double x, double y) { return x + y; });
}

RealDim operator*(const RealDim& a, const RealDim& b) {
  return Combined("fmul", a, b, [](double x, double y) { return x * y; });
}

RealDim operator/(const RealDim& a, const RealDim& b) {
  return Combined("fdiv", a, b, [](double x, double y) { return x / y; });
}

RealDim RealDim::Pow(const RealDim& exponent) const {
  return Combined("fpow", *this, exponent,
                  [](double x, double y) { return y == 0.5 ? std::sqrt(x) : std::pow(x, y); });
}

RealDim RealDim::Min(const RealDim& other) const {
  const std::optional<Dim> a = AsWhole();
  const std::optional<Dim> b = other.AsWhole();
  if (a && b) return RealDim(MinDim(*a, *b));
  return Combined("fmin", *this, other, [](double x, double y) { return std::min(x, y); });
}

RealDim RealDim::Max(const RealDim& other) const {
  const std::optional<Dim> a = AsWhole();
  const std::optional<Dim> b = other.AsWhole();
  if (a && b) return RealDim(MaxDim(*a, *b));
  return Combined("fmax", *this, other, [](double x, double y) { return std::max(x, y); });
}

}  // namespace pullback::internal
