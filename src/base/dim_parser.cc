#include "base/dim_parser.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "absl/strings/ascii.h"
#include "base/dim_polynomial.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/real_dim.h"

namespace pullback::internal {
namespace {

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

class DimParser {
 public:
  explicit DimParser(std::string_view text) : text_(text), rest_(text) {
    Require(text.size() <= kMaxDimTextLength, "a shape is limited to ", kMaxDimTextLength,
            " characters");
  }

  Shape List() {
    Shape shape;
    const bool bracketed = Accept('[');
    while (!AtEnd() && !rest_.starts_with(']')) {
      shape.push_back(Sum());
      if (!Accept(',')) break;
    }
    if (bracketed) Expect(']');
    if (!AtEnd()) Unexpected("a comma");
    return shape;
  }

 private:
  Dim Sum() {
    Dim sum = Product();
    while (true) {
      if (Accept('+')) {
        sum = sum + Product();
      } else if (Accept('-')) {
        sum = sum - Product();
      } else {
        return sum;
      }
    }
  }

  Dim Product() {
    Dim product = Atom();
    while (true) {
      if (Accept('*')) {
        const Dim factor = Atom();
        // Multiplying sums out is the one step that can grow faster than the text.
        Require(CountTerms(product) * CountTerms(factor) <= kMaxDimTerms, "\"", text_,
                "\" expands to more than ", kMaxDimTerms, " terms");
        product = product * factor;
      } else if (Accept('/')) {
        const Dim divisor = Atom();
        Require(divisor != 0, "\"", text_, "\" divides by 0");
        product = product / divisor;
      } else {
        return product;
      }
    }
  }

  Dim Atom() {
    if (Accept('-')) return 0 - Atom();
    if (Accept('(')) {
      Dim inner = Sum();
      Expect(')');
      return inner;
    }
    const std::string word = NextWord();
    if (!IsDimName(word)) return Number<int64_t>();
    rest_.remove_prefix(word.size());
    const DimFunction* function = FindDimFunction(word);
    if (function == nullptr || !Accept('(')) return word;
    if (function->gives_real) Unexpected("floor, ceil or round around a real number");
    return Call(*function);
  }

  // The bits of a real number.
  Dim Real() {
    if (AtEnd()) Unexpected("a real number");
    const DimFunction* function = FindDimFunction(NextWord());
    if (function == nullptr || !function->gives_real) return RealDim(Number<double>()).bits();
    rest_.remove_prefix(function->name.size());
    Expect('(');
    return Call(*function);
  }

  // What follows the opening parenthesis.
  Dim Call(const DimFunction& function) {
    const Dim a = function.takes_reals ? Real() : Sum();
    Dim b;
    if (function.arity == 2) {
      Expect(',');
      b = function.takes_reals ? Real() : Sum();
    }
    Expect(')');
    return function.apply(a, b);
  }

  std::string NextWord() const {
    return {rest_.begin(), std::ranges::find_if_not(rest_, IsWordCharacter)};
  }

  template <typename T>
  T Number() {
    T number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc()) Unexpected(std::integral<T> ? "a size or a name" : "a real number");
    rest_.remove_prefix(end - rest_.data());
    return number;
  }

  static int64_t CountTerms(const Dim& dim) {
    return 1 + std::ranges::count_if(dim.ToString(), [](char c) { return c == '+' || c == '-'; });
  }

  bool AtEnd() {
    while (!rest_.empty() && absl::ascii_isspace(rest_[0])) rest_.remove_prefix(1);
    return rest_.empty();
  }

  bool Accept(char c) {
    if (AtEnd() || rest_[0] != c) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void Expect(char c) {
    if (!Accept(c)) Unexpected(std::string{'\'', c, '\''});
  }

  [[noreturn]] void Unexpected(std::string_view wanted) const {
    Fail("expected ", wanted, " at character ", text_.size() - rest_.size() + 1, " of \"", text_,
         "\"");
  }

  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

bool IsDimName(std::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text[0]) &&
         std::ranges::all_of(text, IsWordCharacter);
}

Shape ParseShape(std::string_view text) { return DimParser(text).List(); }

Dim ParseDim(std::string_view text) {
  const Shape shape = ParseShape(text);
  Require(shape.size() == 1, "\"", text, "\" is not one dimension");
  return shape[0];
}

}  // namespace pullback::internal

absl::StatusOr<pullback::Dim> pullback::Dim::Parse(std::string_view text) {
  return internal::CatchErrors([&] { return internal::ParseDim(text); });
}
