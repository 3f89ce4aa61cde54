#include <algorithm>
#include <bit>
#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/dim_polynomial.h"
#include "base/saturate.h"

namespace pullback {
namespace {

using internal::DimFactor;
using internal::DimTerms;
using internal::IsNonNegative;
using internal::Monomial;
using internal::OpaqueCall;
using internal::SaturatingAdd;
using internal::SaturatingMul;

constexpr internal::DimFunction kQuotient = {"/", [](const Dim& a, const Dim& b) { return a / b; }};

int64_t FloorDivide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return SaturatingMul(a, -1);
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

using TranslateLeaf = std::function<std::string(const Dim&)>;

// A real number is written as a whole one times a power of 2.
std::string TranslateReal(double number, const TranslateLeaf& leaf, const Dim::Combine& combine) {
  constexpr int kDigits = std::numeric_limits<double>::digits;
  int exponent = std::numeric_limits<double>::max_exponent * 2;
  const double fraction =
      std::isfinite(number) ? std::frexp(number, &exponent) : std::copysign(0.5, number);
  const auto real = [&](int64_t whole) { return combine("float", leaf(whole), leaf(0)); };
  return combine("fmul", real(std::llround(std::ldexp(fraction, kDigits))),
                 combine("fpow", real(2), real(exponent - kDigits)));
}

std::string TranslateFactor(const DimFactor& factor, const TranslateLeaf& leaf,
                            const Dim::Combine& combine) {
  if (factor.function == nullptr) return leaf(factor.text);
  const auto operand = [&](const Dim& dim) {
    if (!factor.function->takes_reals) return dim.Translate(leaf, combine);
    return dim.is_known() ? TranslateReal(std::bit_cast<double>(dim.size()), leaf, combine)
                          : TranslateFactor(*Dim::Polynomial::OnlyFactor(dim), leaf, combine);
  };
  const std::string first = operand(factor.a);
  return combine(factor.function->name, first,
                 factor.function->arity == 1 ? leaf(0) : operand(factor.b));
}

}  // namespace

DimTerms Dim::Polynomial::Of(const Dim& dim) {
  DimTerms all = dim.is_known() ? DimTerms() : dim.terms_->terms;
  if (dim.constant_ != 0) all[{}] = dim.constant_;
  return all;
}

Dim Dim::Polynomial::ToDim(DimTerms all) {
  Dim dim = all[{}];
  std::erase_if(all, [](const auto& term) { return term.first.empty() || term.second == 0; });
  if (!all.empty()) dim.terms_ = std::make_shared<Polynomial>(Polynomial{std::move(all)});
  return dim;
}

Dim Dim::Polynomial::ToDim(DimFactor factor) {
  return ToDim(DimTerms{{Monomial{std::move(factor)}, 1}});
}

const DimFactor* Dim::Polynomial::OnlyFactor(const Dim& dim) {
  if (dim.is_known() || dim.constant_ != 0 || dim.terms_->terms.size() != 1) return nullptr;
  const auto& [monomial, coefficient] = *dim.terms_->terms.begin();
  return coefficient == 1 && monomial.size() == 1 ? monomial.data() : nullptr;
}

Dim::Dim(const char* name) : Dim(Polynomial::ToDim(DimFactor{.text = name})) {}

bool Dim::is_name() const {
  const DimFactor* factor = Polynomial::OnlyFactor(*this);
  return factor != nullptr && factor->function == nullptr;
}

std::vector<std::string> Dim::Names() const {
  if (is_known()) return {};
  std::set<std::string> names;
  for (const auto& [monomial, coefficient] : terms_->terms) {
    for (const DimFactor& factor : monomial) {
      if (factor.function == nullptr) names.insert(factor.text);
      for (const Dim& operand : {factor.a, factor.b}) {
        std::ranges::copy(operand.Names(), std::inserter(names, names.end()));
      }
    }
  }
  return {names.begin(), names.end()};
}

Dim Dim::Bind(const DimBindings& bindings) const {
  return is_known() ? *this : Substitute({bindings.begin(), bindings.end()});
}

Dim Dim::Substitute(const std::map<std::string, Dim, std::less<>>& replacements) const {
  if (is_known()) return *this;
  Dim sum = constant_;
  for (const auto& [monomial, coefficient] : terms_->terms) {
    Dim product = coefficient;
    for (const DimFactor& factor : monomial) {
      if (factor.function != nullptr) {
        product = product * factor.function->apply(factor.a.Substitute(replacements),
                                                   factor.b.Substitute(replacements));
      } else {
        const auto bound = replacements.find(factor.text);
        product = product * (bound == replacements.end() ? Dim(factor.text) : bound->second);
      }
    }
    sum = sum + product;
  }
  return sum;
}

std::string Dim::ToString() const {
  if (is_known()) return absl::StrCat(constant_);
  std::string text;
  for (const auto& [monomial, coefficient] : terms_->terms) {
    if (coefficient > 0 && !text.empty()) text += '+';
    if (coefficient == -1) text += '-';
    if (coefficient != 1 && coefficient != -1) absl::StrAppend(&text, coefficient, "*");
    text +=
        absl::StrJoin(monomial, "*", [](std::string* out, const DimFactor& f) { *out += f.text; });
  }
  if (constant_ != 0) absl::StrAppend(&text, constant_ > 0 ? "+" : "", constant_);
  return text;
}

std::string Dim::Translate(const std::function<std::string(const Dim&)>& leaf,
                           const Combine& combine) const {
  if (is_known() || is_name()) return leaf(*this);
  std::string sum = leaf(constant_);
  for (const auto& [monomial, coefficient] : terms_->terms) {
    std::string product = leaf(coefficient);
    for (const DimFactor& factor : monomial) {
      product = combine("*", product, TranslateFactor(factor, leaf, combine));
    }
    sum = combine("+", sum, product);
  }
  return sum;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_known() || b.is_known()) {
    Dim sum = a.is_known() ? b : a;
    sum.constant_ = SaturatingAdd(a.constant_, b.constant_);
    return sum;
  }
  DimTerms sum = Dim::Polynomial::Of(a);
  for (const auto& [monomial, coefficient] : Dim::Polynomial::Of(b)) {
    sum[monomial] = SaturatingAdd(sum[monomial], coefficient);
  }
  return Dim::Polynomial::ToDim(std::move(sum));
}

Dim operator-(const Dim& a, const Dim& b) { return a == b ? Dim(0) : a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_known() && b.is_known()) return SaturatingMul(a.size(), b.size());
  if (a == 1) return b;
  if (b == 1) return a;
  DimTerms product;
  for (const auto& [left, left_coefficient] : Dim::Polynomial::Of(a)) {
    for (const auto& [right, right_coefficient] : Dim::Polynomial::Of(b)) {
      Monomial monomial;
      std::ranges::merge(left, right, std::back_inserter(monomial));
      int64_t& coefficient = product[monomial];
      coefficient = SaturatingAdd(coefficient, SaturatingMul(left_coefficient, right_coefficient));
    }
  }
  return Dim::Polynomial::ToDim(std::move(product));
}

Dim operator/(const Dim& a, const Dim& b) {
  if (a.is_known() && b.is_known()) return FloorDivide(a.size(), b.size());
  if (b == 0) return 0;
  if (a == b) return 1;
  // The terms that a one-term divisor divides exactly can leave the floor.
  DimTerms whole;
  DimTerms rest = Dim::Polynomial::Of(a);
  if (const DimTerms divisor = Dim::Polynomial::Of(b); divisor.size() == 1) {
    const auto& [factors, scale] = *divisor.begin();
    for (auto& [monomial, coefficient] : rest) {
      const int64_t quotient = FloorDivide(coefficient, scale);
      if (SaturatingMul(quotient, scale) != coefficient) continue;
      if (!std::ranges::includes(monomial, factors)) continue;
      Monomial reduced;
      std::ranges::set_difference(monomial, factors, std::back_inserter(reduced));
      whole[reduced] = quotient;
      coefficient = 0;
    }
  }
  const Dim exact = Dim::Polynomial::ToDim(std::move(whole));
  const Dim remainder = Dim::Polynomial::ToDim(std::move(rest));
  if (remainder == 0) return exact;
  if (remainder.is_known() && b.is_known()) return exact + remainder / b;
  const auto operand = [](const Dim& dim) {
    return dim.is_known() || dim.is_name() ? dim.ToString() : "(" + dim.ToString() + ")";
  };
  return exact + Dim::Polynomial::ToDim(
                     DimFactor{absl::StrCat("(", operand(remainder), "/", operand(b), ")"),
                               &kQuotient, remainder, b});
}

Dim MinDim(const Dim& a, const Dim& b) {
  if (a.is_known() && b.is_known()) return std::min(a.size(), b.size());
  if (IsNonNegative(b - a)) return a;
  if (IsNonNegative(a - b)) return b;
  return OpaqueCall("min", a, b);
}

Dim MaxDim(const Dim& a, const Dim& b) {
  const Dim least = MinDim(a, b);
  if (least == a) return b;
  if (least == b) return a;
  return OpaqueCall("max", a, b);
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_) return false;
  return a.terms_ == b.terms_ || (a.terms_ && b.terms_ && a.terms_->terms == b.terms_->terms);
}

Dim ElementCount(const Shape& shape) {
  Dim count = 1;
  for (const Dim& dim : shape) count = count * dim;
  return count;
}

std::string ToString(const Shape& shape) {
  const auto format = [](std::string* out, const Dim& dim) { *out += dim.ToString(); };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", format), "]");
}

}  // namespace pullback
