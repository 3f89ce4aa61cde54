#include "pullback/autodiff.h"

#include "autodiff/forward.h"
#include "autodiff/path.h"
#include "autodiff/reverse.h"
#include "ops/rules.h"

namespace pullback {
namespace internal {
namespace {

void RequireFloats(const Builder& builder, const Values& values) {
  for (const Value value : values) {
    builder.RequireOwn(value);
    Require(IsFloat(value.dtype()), "only float values have derivatives, not ", TypeOf(value));
  }
}

// `given` in the shape of `like`, which must be the same once dimensions are bound.
Value Matching(Value given, Value like, const char* what) {
  given.builder()->RequireOwn(like);
  Require(given.dtype() == like.dtype() && MayBeEqual(given.shape(), like.shape()), what,
          " must be ", TypeOf(like), ", not ", TypeOf(given));
  return BroadcastIfNeeded(given, like.shape());
}

// Spells out the zeros, and drops the scaffolding that the rules left after node `first`.
Values Finish(Builder& builder, int first, Values derivatives, const Values& like) {
  for (size_t i = 0; i < like.size(); ++i) derivatives[i] = OrZeros(derivatives[i], like[i]);
  builder.Compact(first, derivatives);
  return derivatives;
}

Values BuildGrad(Builder& builder, Value result, const Values& wrt, const GradOptions& options) {
  RequireFloats(builder, {result});
  RequireFloats(builder, wrt);
  if (wrt.empty()) return {};
  if (!options.zeros_if_unused) {
    RequireUsed(builder, result, wrt, "; set zeros_if_unused to get zeros for it");
  }
  const int first = builder.node_count();
  Value upstream = options.upstream;
  if (upstream.builder() != nullptr) {
    upstream = Matching(upstream, result, "the upstream gradient");
  } else {
    Require(ElementCount(result.shape()) == 1, "the result is ", result.shape(),
            " and not a scalar; reduce it, or give an upstream gradient");
    upstream = Full(builder, TypeOf(result), 1);
  }
  return Finish(builder, first, PullBack({result}, wrt, {upstream}), wrt);
}

Values BuildJvp(Builder& builder, const Values& results, const Values& wrt, Values tangents) {
  Require(wrt.size() == tangents.size(), "there are ", tangents.size(), " tangents for ",
          wrt.size(), " values");
  for (const Values* values : {&results, &wrt, &std::as_const(tangents)}) {
    RequireFloats(builder, *values);
  }
  const int first = builder.node_count();
  for (size_t i = 0; i < wrt.size(); ++i) tangents[i] = Matching(tangents[i], wrt[i], "a tangent");
  return Finish(builder, first, PushForward(results, wrt, tangents), results);
}

}  // namespace
}  // namespace internal

Values Grad(Operand result, const Values& wrt, const GradOptions& options) {
  internal::Operands all = internal::ToOperands(wrt, result.where());
  all.insert(all.begin(), result);
  return internal::Build(internal::BuilderOf(all), {"Grad", result.where()}, wrt.size(),
                         [&](internal::Builder& builder) {
                           return internal::BuildGrad(builder, result.value(), wrt, options);
                         });
}

Values Jvp(const Values& results, const Values& wrt, const Values& tangents,
           std::source_location where) {
  return internal::Build(internal::BuilderOf(internal::ToOperands(results, where)), {"Jvp", where},
                         results.size(), [&](internal::Builder& builder) {
                           return internal::BuildJvp(builder, results, wrt, tangents);
                         });
}

}  // namespace pullback
