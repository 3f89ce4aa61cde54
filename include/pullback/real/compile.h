// From a function of Reals to a compiled function of doubles and Eigen's matrices.
#pragma once

#include <array>
#include <tuple>
#include <utility>
#include <vector>

#include "pullback/real/trace.h"

namespace pullback {

// Marks an argument by which no derivative is wanted, such as a time step or a measurement.
template <typename T>
struct Given;

struct FunctionOptions {
  // For the arguments that are vectors of dynamic size, in order.
  std::vector<int64_t> sizes = {};
  CompileOptions compile = {};
};

namespace tracing {

// What is known of an argument or a result: a double, or a plain matrix or array of doubles.
template <typename T>
struct Traits {
  using Plain = T;
  using Traced = std::remove_cvref_t<decltype(std::declval<T>().template cast<Real>().eval())>;
  static constexpr int kSize = T::SizeAtCompileTime;
  static constexpr bool kGiven = false;
  static constexpr bool kScalar = false;

  static Traced From(const Real* elements, int64_t size) {
    static_assert(kSize != Eigen::Dynamic || T::IsVectorAtCompileTime,
                  "of the arguments, only vectors may have a dynamic size");
    if constexpr (kSize == Eigen::Dynamic) {
      return Eigen::Map<const Traced>(elements, size);
    } else {
      return Eigen::Map<const Traced>(elements);
    }
  }
};
template <>
struct Traits<double> {
  using Plain = double;
  using Traced = Real;
  static constexpr int kSize = 1;
  static constexpr bool kGiven = false;
  static constexpr bool kScalar = true;

  static Real From(const Real* elements, int64_t /*size*/) { return *elements; }
};
template <typename T>
struct Traits<Given<T>> : Traits<T> {
  static constexpr bool kGiven = true;
};

// Scalars and matrices alike, as matrices.
template <typename T>
decltype(auto) AsMatrix(T& x) {
  if constexpr (requires { x.data(); }) {
    return x;
  } else {
    using Matrix = Eigen::Matrix<std::remove_const_t<T>, 1, 1>;
    return Eigen::Map<std::conditional_t<std::is_const_v<T>, const Matrix, Matrix>>(&x);
  }
}

// What a traced function returns, with any expression evaluated.
template <typename Derived>
typename Derived::PlainObject Evaluated(const Eigen::DenseBase<Derived>& y) {
  return y.derived();
}
inline Real Evaluated(const Real& y) { return y; }

template <typename T>
struct InDoubles {
  using Type = std::remove_cvref_t<decltype(std::declval<T>().template cast<double>().eval())>;
};
template <>
struct InDoubles<Real> {
  using Type = double;
};

// A tuple of the type of Y's Jacobian by X, or of nothing.
template <typename Y, typename X>
using JacobianIfWanted = std::conditional_t<
    Traits<X>::kGiven, std::tuple<>,
    std::tuple<std::conditional_t<Traits<Y>::kScalar && Traits<X>::kScalar, double,
                                  Eigen::Matrix<double, Traits<Y>::kSize, Traits<X>::kSize>>>>;

template <typename... Arguments>
constexpr int CountVariables() {
  const bool dynamic =
      ((!Traits<Arguments>::kGiven && Traits<Arguments>::kSize == Eigen::Dynamic) || ...);
  return dynamic ? Eigen::Dynamic
                 : ((Traits<Arguments>::kGiven ? 0 : Traits<Arguments>::kSize) + ...);
}

template <typename F, typename... Arguments>
using ResultOf = typename InDoubles<decltype(Evaluated(
    std::declval<F>()(std::declval<const typename Traits<Arguments>::Traced&>()...)))>::Type;

}  // namespace tracing

// A compiled function. Its copies share the code, and may be called from many threads at once. It
// runs as a Routine, so with fixed sizes a small one never allocates or locks.
template <typename Result, typename... Arguments>
class CompiledFunction {
 public:
  // Traces `function` once. `outputs` makes the parts of a Result from its flat result, with
  // each matrix transposed, as Eigen stores it.
  template <typename F, typename Outputs>
  static absl::StatusOr<CompiledFunction> Of(F& function, const FunctionOptions& options,
                                             const Outputs& outputs) {
    std::array<int64_t, sizeof...(Arguments)> sizes = {tracing::Traits<Arguments>::kSize...};
    if (std::ranges::count(sizes, Eigen::Dynamic) != std::ssize(options.sizes) ||
        std::ranges::any_of(options.sizes, [](int64_t size) { return size < 1; })) {
      return absl::InvalidArgumentError(
          "FunctionOptions::sizes needs one positive size for each argument of dynamic size");
    }
    for (auto next = options.sizes.begin(); int64_t& size : sizes) {
      if (size == Eigen::Dynamic) size = *next++;
    }
    return [&]<size_t... kI>(std::index_sequence<kI...>) -> absl::StatusOr<CompiledFunction> {
      tracing::Trace trace({{sizes[kI], tracing::Traits<Arguments>::kGiven}...});
      const std::tuple<typename tracing::Traits<Arguments>::Traced...> arguments(
          tracing::Traits<Arguments>::From(trace.argument(kI), sizes[kI])...);
      const auto result = tracing::Evaluated(function(std::get<kI>(arguments)...));
      const auto& y = tracing::AsMatrix(result);
      const Values values =
          outputs(trace, tracing::VectorOf(trace.graph(), {y.data(), y.data() + y.size()}));
      absl::StatusOr<Routine> routine = CompileRoutine(trace.graph(), values, options.compile);
      if (!routine.ok()) return routine.status();
      std::vector<Size> parts = {{y.rows(), y.cols()}};
      for (const Value part : std::span(values).subspan(1)) {
        parts.push_back({part.dim(-1).size(), part.rank() == 2 ? part.dim(0).size() : 1});
      }
      return CompiledFunction(*std::move(routine), sizes, std::move(parts));
    }(std::index_sequence_for<Arguments...>());
  }

  // A call that fails gives NaN throughout, and Evaluate says why.
  Result operator()(const typename tracing::Traits<Arguments>::Plain&... arguments) const {
    Result result;
    if (!Run(result, arguments...).ok()) {
      ForEachPart(result,
                  [](size_t, auto&& part) { part.fill(std::numeric_limits<double>::quiet_NaN()); });
    }
    return result;
  }

  absl::StatusOr<Result> Evaluate(
      const typename tracing::Traits<Arguments>::Plain&... arguments) const {
    Result result;
    if (absl::Status status = Run(result, arguments...); !status.ok()) return status;
    return result;
  }

 private:
  struct Size {
    Eigen::Index rows;
    Eigen::Index columns;
  };
  using ArgumentSizes = std::array<int64_t, sizeof...(Arguments)>;

  CompiledFunction(Routine routine, const ArgumentSizes& sizes, std::vector<Size> parts)
      : routine_(std::move(routine)), sizes_(sizes), parts_(std::move(parts)) {}

  template <typename... Parts>
  static void ForEachPart(std::tuple<Parts...>& result, const auto& visit) {
    size_t index = 0;
    std::apply([&](Parts&... parts) { (visit(index++, tracing::AsMatrix(parts)), ...); }, result);
  }
  static void ForEachPart(auto& result, const auto& visit) { visit(0, tracing::AsMatrix(result)); }

  absl::Status Run(Result& result, const auto&... arguments) const {
    std::array<void*, sizeof...(Arguments) + 2> outputs;
    ForEachPart(result, [&](size_t i, auto&& part) {
      if constexpr (std::remove_cvref_t<decltype(part)>::SizeAtCompileTime == Eigen::Dynamic) {
        if (!parts_.empty()) part.resize(parts_[i].rows, parts_[i].columns);
      }
      outputs[i] = part.data();
    });
    size_t i = 0;
    if (((tracing::AsMatrix(arguments).size() != sizes_[i++]) || ...)) {
      return absl::InvalidArgumentError("argument " + std::to_string(i) + " must have " +
                                        std::to_string(sizes_[i - 1]) + " elements");
    }
    return routine_.Run({tracing::AsMatrix(arguments).data()...}, {outputs.data(), parts_.size()});
  }

  Routine routine_;
  ArgumentSizes sizes_;
  std::vector<Size> parts_;
};

// Each of these calls `function` once, with Real in place of double, and compiles what it computed.
// An argument's type is double, an Eigen matrix of doubles, or either inside Given. The function
// returns a Real or a matrix of them. For derivatives, a matrix counts in the order of its storage.

// For `y = f(x, u)`.
template <typename... Arguments, typename F>
auto CompileFunction(F function, const FunctionOptions& options = {}) {
  return CompiledFunction<tracing::ResultOf<F, Arguments...>, Arguments...>::Of(
      function, options, [](tracing::Trace&, Value y) { return Values{y}; });
}

// For `auto [y, by_x, by_u] = f(x, u)`. Each Jacobian has a row for each element of y.
template <typename... Arguments, typename F>
auto CompileJacobians(F function, const FunctionOptions& options = {}) {
  static_assert(tracing::CountVariables<Arguments...>() != 0, "every argument is Given");
  using Y = tracing::ResultOf<F, Arguments...>;
  using Result =
      decltype(std::tuple_cat(std::tuple<Y>(), tracing::JacobianIfWanted<Y, Arguments>()...));
  const auto outputs = [](tracing::Trace& trace, Value y) {
    Values parts = trace.WithJacobians(y);
    for (Value& part : parts) part = Transpose(part);
    return parts;
  };
  return CompiledFunction<Result, Arguments...>::Of(function, options, outputs);
}

// For `auto [y, gradient, hessian] = f(x, u)`, where y is a scalar. The derivatives are by the
// elements of x and then those of u.
template <typename... Arguments, typename F>
auto CompileHessian(F function, const FunctionOptions& options = {}) {
  constexpr int kCount = tracing::CountVariables<Arguments...>();
  static_assert(kCount != 0, "every argument is Given");
  static_assert(
      tracing::Traits<tracing::ResultOf<F, Arguments...>>::kSize == 1,
      "a Hessian is that of a scalar: pass weights as a Given, and return the dot product");
  using Result =
      std::tuple<double, Eigen::Vector<double, kCount>, Eigen::Matrix<double, kCount, kCount>>;
  return CompiledFunction<Result, Arguments...>::Of(function, options,
                                                    std::mem_fn(&tracing::Trace::WithHessian));
}

}  // namespace pullback
