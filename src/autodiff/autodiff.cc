#include "pullback/autodiff.h"

#include <algorithm>
#include <ranges>

#include "autodiff/forward.h"
#include "autodiff/path.h"
#include "autodiff/reverse.h"
#include "autodiff/selection.h"
#include "ops/print.h"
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

// Derivatives like `like`, with their zeros spelled out. The scaffolding after node `first` goes.
Values Derive(Builder& builder, int first, Mode mode, const Values& seeds, const Values& like,
              absl::FunctionRef<Values(const Values&)> transform) {
  Values derivatives = WithSelection(builder, mode, seeds, [&](const Values& stand_ins) {
    Values linear = transform(stand_ins);
    for (size_t i = 0; i < like.size(); ++i) linear[i] = OrZeros(linear[i], like[i]);
    return linear;
  });
  builder.Compact(first, derivatives);
  return derivatives;
}

// A derivative may need none of the values that are printed on the way, so it waits for the
// results.
Values KeepingPrints(Values derivatives, const Values& results, const Values& wrt) {
  const Builder& builder = *results[0].builder();
  const int first = std::min(FirstNodeOf(wrt), builder.node_count());
  const std::vector<bool> live = FindLive(builder.nodes(), IdsOf(results), first);
  const auto prints = [&](int node) { return live[node - first] && Prints(builder.nodes()[node]); };
  if (std::ranges::none_of(std::views::iota(first, builder.node_count()), prints)) {
    return derivatives;
  }
  for (Value& derivative : derivatives) {
    for (const Value result : results) derivative = WaitingFor(derivative, result);
  }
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
  const auto pull = [&](const Values& seeds) { return PullBack({result}, wrt, seeds); };
  return KeepingPrints(Derive(builder, first, Mode::kReverse, {upstream}, wrt, pull), {result},
                       wrt);
}

Values BuildJvp(Builder& builder, const Values& results, const Values& wrt, Values tangents) {
  Require(wrt.size() == tangents.size(), "there are ", tangents.size(), " tangents for ",
          wrt.size(), " values");
  for (const Values* values : {&results, &wrt, &std::as_const(tangents)}) {
    RequireFloats(builder, *values);
  }
  const int first = builder.node_count();
  for (size_t i = 0; i < wrt.size(); ++i) tangents[i] = Matching(tangents[i], wrt[i], "a tangent");
  const auto push = [&](const Values& seeds) { return PushForward(results, wrt, seeds); };
  return KeepingPrints(Derive(builder, first, Mode::kForward, tangents, results, push), results,
                       wrt);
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
