// A symbolic Dim is a polynomial in canonical form, so that equal expressions compare equal. What
// is not polynomial (a quotient, a minimum, a maximum) is an opaque factor.
#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/saturate.h"
#include "pullback/shape.h"

namespace pullback {
namespace {

using internal::SaturatingAdd;
using internal::SaturatingMul;

struct Factor {
  std::string text;
  Dim (*function)(const Dim&, const Dim&) = nullptr;  // Null for a name.
  Dim a;
  Dim b;

  bool operator==(const Factor& other) const { return text == other.text; }
  auto operator<=>(const Factor& other) const { return text <=> other.text; }
};

using Monomial = std::vector<Factor>;       // Sorted.
using Terms = std::map<Monomial, int64_t>;  // The empty monomial is the constant term.

int64_t FloorDivide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return SaturatingMul(a, -1);
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

}  // namespace

struct Dim::Polynomial {
  Terms terms;  // Without the constant term.

  static Terms Of(const Dim& dim) {
    Terms all = dim.is_known() ? Terms() : dim.terms_->terms;
    if (dim.constant_ != 0) all[{}] = dim.constant_;
    return all;
  }

  static Dim ToDim(Terms all) {
    Dim dim = all[{}];
    std::erase_if(all, [](const auto& term) { return term.first.empty() || term.second == 0; });
    if (!all.empty()) dim.terms_ = std::make_shared<Polynomial>(Polynomial{std::move(all)});
    return dim;
  }

  static Dim ToDim(Factor factor) { return ToDim(Terms{{Monomial{std::move(factor)}, 1}}); }

  // Conservative. Names are sizes, so they are never negative.
  static bool IsNonNegative(const Dim& dim) {
    return std::ranges::all_of(Of(dim), [](const auto& term) {
      return term.second > 0 && std::ranges::all_of(term.first, [](const Factor& factor) {
               return IsNonNegative(factor.a) && IsNonNegative(factor.b);
             });
    });
  }
};

Dim::Dim(const char* name) : Dim(Polynomial::ToDim(Factor{.text = name})) {}

bool Dim::is_name() const {
  if (is_known() || constant_ != 0 || terms_->terms.size() != 1) return false;
  const auto& [monomial, coefficient] = *terms_->terms.begin();
  return coefficient == 1 && monomial.size() == 1 && monomial[0].function == nullptr;
}

std::vector<std::string> Dim::Names() const {
  if (is_known()) return {};
  std::set<std::string> names;
  for (const auto& [monomial, coefficient] : terms_->terms) {
    for (const Factor& factor : monomial) {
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
    for (const Factor& factor : monomial) {
      if (factor.function != nullptr) {
        product = product * factor.function(factor.a.Substitute(replacements),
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
    text += absl::StrJoin(monomial, "*", [](std::string* out, const Factor& f) { *out += f.text; });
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
    for (const Factor& f : monomial) {
      const std::string op = f.text.starts_with('(') ? "/" : f.text.substr(0, 3);
      product = combine("*", product,
                        f.function == nullptr ? leaf(f.text)
                                              : combine(op, f.a.Translate(leaf, combine),
                                                        f.b.Translate(leaf, combine)));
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
  Terms sum = Dim::Polynomial::Of(a);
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
  Terms product;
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
  Terms whole;
  Terms rest = Dim::Polynomial::Of(a);
  if (const Terms divisor = Dim::Polynomial::Of(b); divisor.size() == 1) {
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
                     Factor{absl::StrCat("(", operand(remainder), "/", operand(b), ")"),
                            [](const Dim& x, const Dim& y) { return x / y; }, remainder, b});
}

Dim MinDim(const Dim& a, const Dim& b) {
  if (a.is_known() && b.is_known()) return std::min(a.size(), b.size());
  if (Dim::Polynomial::IsNonNegative(b - a)) return a;
  if (Dim::Polynomial::IsNonNegative(a - b)) return b;
  return Dim::Polynomial::ToDim(Factor{absl::StrCat("min(", a.ToString(), ",", b.ToString(), ")"),
                                       [](const Dim& x, const Dim& y) { return MinDim(x, y); }, a,
                                       b});
}

Dim MaxDim(const Dim& a, const Dim& b) {
  const Dim least = MinDim(a, b);
  if (least == a) return b;
  if (least == b) return a;
  return Dim::Polynomial::ToDim(Factor{absl::StrCat("max(", a.ToString(), ",", b.ToString(), ")"),
                                       [](const Dim& x, const Dim& y) { return MaxDim(x, y); }, a,
                                       b});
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
