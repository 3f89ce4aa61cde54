// Whole matrices of derivatives: a Vmap of one mode over the rows of the identity.
#include "autodiff/path.h"
#include "ops/rules.h"
#include "pullback/autodiff.h"
#include "pullback/ops/slice.h"

namespace pullback {
namespace internal {
namespace {

// A named dimension, such as a batch, is taken to be large.
bool SuitsForwardMode(const Dim& inputs, const Dim& outputs) {
  // Up to this many directions fill a few vectors, and matter less than what reverse mode has to
  // keep.
  constexpr int64_t kFewDirections = 32;
  if (!inputs.is_known() || !outputs.is_known()) return !outputs.is_known();
  return inputs.size() <= std::max(outputs.size(), std::min(2 * outputs.size(), kFewDirections));
}

Dim TotalSize(const Values& values) {
  Dim total = 0;
  for (const Value value : values) total = total + ElementCount(value.shape());
  return total;
}

// The parts of the `axis` of x, which has the elements of each of `like` in turn.
Values PartsFor(const Values& like, Value x, int64_t axis) {
  if (like.size() == 1) return {x};
  Shape sizes;
  for (const Value value : like) sizes.push_back(ElementCount(value.shape()));
  return Split(x, axis, sizes);
}

// Maps `derivative` over a direction for each element of `like`. They are bools outside it, so that
// their zeros are choices, which no later derivative has to doubt.
Values AlongEachElement(const Values& like,
                        const std::function<Values(const Values&)>& derivative) {
  const Dim count = TotalSize(like);
  Values units =
      PartsFor(like, like[0].builder()->Add("Eye", {}, {{"size", count}, {"dtype", kBool}}), 1);
  for (size_t i = 0; i < like.size(); ++i) {
    units[i] = Reshape(units[i], Joined({count}, like[i].shape()));
  }
  return Vmap(units, [&](Values seeds) {
    for (size_t i = 0; i < like.size(); ++i) seeds[i] = Cast(seeds[i], like[i].dtype());
    return derivative(seeds);
  });
}

Values BuildJacobians(Value y, const Values& wrt, JacobianMode mode) {
  const bool forward = mode == JacobianMode::kByShape
                           ? SuitsForwardMode(TotalSize(wrt), ElementCount(y.shape()))
                           : mode == JacobianMode::kForward;
  Values jacobians;
  if (forward) {
    const Values columns =
        AlongEachElement(wrt, [&](const Values& seeds) { return Jvp({y}, wrt, seeds); });
    jacobians = PartsFor(wrt, MoveAxis(columns[0], 0, -1), -1);
  } else {
    jacobians = AlongEachElement({y}, [&](const Values& seeds) {
      return Grad(y, wrt, {.upstream = seeds[0], .zeros_if_unused = true});
    });
  }
  for (size_t i = 0; i < wrt.size(); ++i) {
    jacobians[i] = Reshape(jacobians[i], Joined(y.shape(), wrt[i].shape()));
  }
  return jacobians;
}

}  // namespace
}  // namespace internal

Values Jacobian(Operand y, const Values& wrt, const JacobianOptions& options) {
  internal::Operands all = internal::ToOperands(wrt, y.where());
  all.insert(all.begin(), y);
  return internal::Build(internal::BuilderOf(all), {"Jacobian", y.where()}, wrt.size(),
                         [&](internal::Builder& builder) {
                           for (const Operand& operand : all) builder.RequireOwn(operand.value());
                           if (wrt.empty()) return Values();
                           if (!options.zeros_if_unused) {
                             internal::RequireUsed(builder, y.value(), wrt,
                                                   "; set zeros_if_unused to get zeros for it");
                           }
                           return internal::BuildJacobians(y.value(), wrt, options.mode);
                         });
}

Value Hessian(Operand y, Value x) {
  return internal::Build("Hessian", {y, x}, [&](internal::Builder&) {
    return internal::BuildJacobians(Grad(y, x), {x}, JacobianMode::kForward);
  });
}

Value HessianVectorProduct(Operand y, Value x, Value vector) {
  return internal::Build("HessianVectorProduct", {y, x, vector},
                         [&](internal::Builder&) { return Jvp(Grad(y, x), x, vector); });
}

}  // namespace pullback
