// Real and Bool, with their operators.
#pragma once

#include <concepts>
#include <limits>
#include <optional>
#include <source_location>
#include <type_traits>

#include "pullback/ops/arithmetic.h"
#include "pullback/ops/logic.h"
#include "pullback/ops/rounding.h"
#include "pullback/ops/shape.h"

namespace Eigen {
template <typename Derived>
class MatrixBase;
}  // namespace Eigen

// Only argument-dependent lookup finds the functions in here, so `sin` and the like hide nothing.
namespace pullback::tracing {

using Line = std::source_location;

// A literal, which belongs to no graph, or a scalar of a graph. Unlike a Value, it can be
// constexpr.
template <typename T>
class LiteralOrValue {
 public:
  constexpr const std::optional<T>& literal() const { return literal_; }
  // For passing to an op: `Real(Softplus(x.value()))`.
  Value value() const {
    return literal_ ? Value::OfLiteral(*literal_, std::same_as<T, bool>) : value_;
  }

 protected:
  constexpr explicit LiteralOrValue(T literal) : literal_(literal) {}
  LiteralOrValue(Value value, Line where) {
    if (value.ok() && value.dtype() != kDTypeOf<T>) value = Cast({value, where}, kDTypeOf<T>);
    value_ = value.rank() == 0 ? value : Reshape({value, where}, {});
    const Operand operand = value;
    if (const T* literal = std::get_if<T>(&operand.literal())) literal_ = *literal;
  }

 private:
  std::optional<T> literal_;
  Value value_;
};

// A float64 number whose arithmetic adds nodes to a graph. Literals alone are computed at once.
class Real : public LiteralOrValue<double> {
 public:
  constexpr Real(double literal = 0) : LiteralOrValue(literal) {}
  // `value` has one element, of any dtype.
  explicit Real(Value value, Line where = Line::current()) : LiteralOrValue(value, where) {}

  friend std::ostream& operator<<(std::ostream& out, const Real& x) { return out << x.value(); }
};

// The result of comparing Reals. It is not known until the program runs.
class Bool : public LiteralOrValue<bool> {
 public:
  constexpr Bool(std::same_as<bool> auto literal) : LiteralOrValue(literal) {}
  explicit Bool(Value value, Line where = Line::current()) : LiteralOrValue(value, where) {}

  template <typename Never = void>
  operator bool() const {
    static_assert(!std::is_void_v<Never>,
                  "C++ cannot branch on a traced value, which is not known until the program runs. "
                  "Write pullback::Where(condition, a, b) in place of `if` or `?:`, and an "
                  "unqualified max(a, b) in place of std::max.");
    return false;
  }
};

// An argument of a function of Reals. The conversion records the caller's line for error messages.
struct Term : Operand {
  template <std::convertible_to<Real> T>
  Term(const T& x, Line where = Line::current())
      : Operand(static_cast<const Real&>(x).value(), where) {}
};

inline Real operator+(const Real& x) { return x; }
inline Real operator-(Term x) { return Real(Neg(x)); }
inline Real operator+(Term x, Term y) { return Real(Add(x, y)); }
inline Real operator-(Term x, Term y) { return Real(Sub(x, y)); }
inline Real operator*(Term x, Term y) { return Real(Mul(x, y)); }
inline Real operator/(Term x, Term y) { return Real(Div(x, y)); }
inline Real& operator+=(Real& x, Term y) { return x = Term(x, y.where()) + y; }
inline Real& operator-=(Real& x, Term y) { return x = Term(x, y.where()) - y; }
inline Real& operator*=(Real& x, Term y) { return x = Term(x, y.where()) * y; }
inline Real& operator/=(Real& x, Term y) { return x = Term(x, y.where()) / y; }

inline Bool operator==(Term x, Term y) { return Bool(Equal(x, y)); }
inline Bool operator!=(Term x, Term y) { return Bool(NotEqual(x, y)); }
inline Bool operator<(Term x, Term y) { return Bool(Less(x, y)); }
inline Bool operator<=(Term x, Term y) { return Bool(LessEqual(x, y)); }
inline Bool operator>(Term x, Term y) { return Bool(Greater(x, y)); }
inline Bool operator>=(Term x, Term y) { return Bool(GreaterEqual(x, y)); }

template <typename T>
concept Condition = std::same_as<T, bool> || std::derived_from<T, Bool>;

inline Bool operator!(const Bool& x) { return Bool(Not(x.value())); }
// Both sides are always evaluated.
Bool operator&&(const Condition auto& x, const Condition auto& y) {
  return Bool(And(Bool(x).value(), Bool(y).value()));
}
Bool operator||(const Condition auto& x, const Condition auto& y) {
  return Bool(Or(Bool(x).value(), Bool(y).value()));
}

// x where `condition` holds, and else y. The other one has no effect on a derivative, even if NaN.
inline Real Where(const Bool& condition, Term x, Term y) {
  return Real(pullback::Where(Operand(condition.value(), x.where()), x, y), x.where());
}

// Eigen's normalized() divides by sqrt(z) `if (z > T(0))`. No specialization reaches that member of
// every kind of expression, so this result of such a comparison lets MatrixBase alone branch on it.
// It takes the branch, and makes z 1 where it was 0, so that a zero vector stays as it is.
class UseWhereInsteadOfIf : public Bool {
 public:
  UseWhereInsteadOfIf(const Bool& condition, Real& z) : Bool(condition), z_(&z) {}
  using Bool::operator=;

 private:
  template <typename Derived>
  friend class Eigen::MatrixBase;

  operator bool() const {  // C++ cannot branch on a traced value: write pullback::Where(c, a, b).
    // The power is 0 with an infinite slope: normalizing jumps there, and has no derivative.
    *z_ = Where(*this, *z_, 1 + Real(Pow(z_->value(), 0.25)));
    return true;
  }

  Real* z_;
};

template <std::same_as<Real> Temporary>
UseWhereInsteadOfIf operator>(Real& z, Temporary&& zero) {  // NOLINT(*-missing-std-forward)
  return {zero < z, z};
}

}  // namespace pullback::tracing

namespace pullback {

using tracing::Bool;
using tracing::Real;
using tracing::Where;

// So that code with a Where still works for double, and for other libraries' scalars.
template <typename X, typename Y>
  requires(!std::is_class_v<X> || !std::convertible_to<X, Operand>) &&
          (!std::is_class_v<Y> || !std::convertible_to<Y, Operand>) &&
          (!requires { typename X::PlainObject; })
auto Where(std::same_as<bool> auto condition, const X& x, const Y& y) {
  using Result =
      std::conditional_t<std::is_class_v<X>, X, std::conditional_t<std::is_class_v<Y>, Y, double>>;
  return condition ? Result(x) : Result(y);
}

}  // namespace pullback

template <>
struct std::numeric_limits<pullback::Real> : std::numeric_limits<double> {};
