// A symbolic Dim is a polynomial in canonical form, so that equal expressions compare equal. What
// is not polynomial, such as a quotient or a minimum, is an opaque factor.
#pragma once

#include "pullback/shape.h"

namespace pullback::internal {

struct DimFunction {
  std::string_view name;
  Dim (*apply)(const Dim&, const Dim&);
  int arity = 2;
  // A real number is a Dim that stands for its bits. See RealDim.
  bool takes_reals = false;
  bool gives_real = false;
};

struct DimFactor {
  std::string text;
  const DimFunction* function = nullptr;  // Null for a name.
  Dim a;
  Dim b;

  bool Is(std::string_view name) const { return function != nullptr && function->name == name; }
  bool operator==(const DimFactor& other) const { return text == other.text; }
  auto operator<=>(const DimFactor& other) const { return text <=> other.text; }
};

using Monomial = std::vector<DimFactor>;       // Sorted.
using DimTerms = std::map<Monomial, int64_t>;  // The empty monomial is the constant term.

// Null unless a function is written name(...).
const DimFunction* FindDimFunction(std::string_view name);
// The function's factor, not simplified.
Dim OpaqueCall(std::string_view function, const Dim& a, const Dim& b = 0);
// True only if it holds under every binding. Names are sizes, so they are never negative.
bool IsNonNegative(const Dim& dim);

}  // namespace pullback::internal

struct pullback::Dim::Polynomial {
  static internal::DimTerms Of(const Dim& dim);
  static Dim ToDim(internal::DimTerms all);
  static Dim ToDim(internal::DimFactor factor);
  // Null unless the dimension is one factor and nothing else.
  static const internal::DimFactor* OnlyFactor(const Dim& dim);

  internal::DimTerms terms;  // Without the constant term.
};
