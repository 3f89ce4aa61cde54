#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace pullback {

// The sizes of named dimensions.
using DimBindings = std::map<std::string, int64_t, std::less<>>;

// The size of an axis: an integer, or an integer expression of names that are bound when a program
// runs. Arithmetic saturates instead of overflowing.
class Dim {
 public:
  Dim() = default;
  template <std::integral T>
  Dim(T size) : constant_(static_cast<int64_t>(size)) {}
  // A named dimension. A name is letters, digits and underscores, and does not start with a digit.
  Dim(const char* name);
  Dim(const std::string& name) : Dim(name.c_str()) {}

  // Reads what ToString writes: integers, names, + - * /, parentheses, min(a, b) and max(a, b).
  static absl::StatusOr<Dim> Parse(std::string_view text);

  bool is_known() const { return terms_ == nullptr; }
  // Meaningful only when is_known().
  int64_t size() const { return constant_; }
  // Whether this is one name and nothing else.
  bool is_name() const;
  // Every name in the expression, sorted.
  std::vector<std::string> Names() const;
  // Replaces the names that `bindings` holds and keeps the others.
  Dim Bind(const DimBindings& bindings) const;
  Dim Substitute(const std::map<std::string, Dim, std::less<>>& replacements) const;
  std::string ToString() const;
  // Writes the expression in another notation. `leaf` gets its integers and names, and `combine`
  // one of "+", "*", "/", "min" and "max" with what became of the two operands.
  using Combine =
      std::function<std::string(std::string_view, const std::string&, const std::string&)>;
  std::string Translate(const std::function<std::string(const Dim&)>& leaf,
                        const Combine& combine) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  // Rounds down. Division by 0 gives 0.
  friend Dim operator/(const Dim& a, const Dim& b);
  friend Dim MinDim(const Dim& a, const Dim& b);
  friend Dim MaxDim(const Dim& a, const Dim& b);
  // True when the two are the same expression, and so equal under every binding.
  friend bool operator==(const Dim& a, const Dim& b);

  struct Polynomial;  // For the library's own use.

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const Polynomial> terms_;
};

using Shape = std::vector<Dim>;

Dim ElementCount(const Shape& shape);

// For example "[batch, 784]".
std::string ToString(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Dim& dim);

}  // namespace pullback
