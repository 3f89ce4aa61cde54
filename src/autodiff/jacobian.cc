// Whole matrices of derivatives: a Vmap of one mode over the rows of the identity.
#include "autodiff/path.h"
#include "ops/rules.h"
#include "pullback/autodiff.h"

namespace pullback {
namespace internal {
namespace {

// A named dimension, such as a batch, is taken to be large.
bool HasFewerInputs(const Dim& inputs, const Dim& outputs) {
  if (inputs.is_known() && outputs.is_known()) return inputs.size() <= outputs.size();
  return !outputs.is_known();
}

// As bools, so that their zeros are choices, which no later derivative has to doubt.
Value UnitDirections(Value like) {
  const Dim count = ElementCount(like.shape());
  return Reshape(like.builder()->Add("Eye", {}, {{"size", count}, {"dtype", kBool}}),
                 Joined({count}, like.shape()));
}

Value BuildJacobian(Value y, Value x, JacobianMode mode) {
  const Shape shape = Joined(y.shape(), x.shape());
  const bool forward = mode == JacobianMode::kByShape
                           ? HasFewerInputs(ElementCount(x.shape()), ElementCount(y.shape()))
                           : mode == JacobianMode::kForward;
  if (forward) {
    return Reshape(MoveAxis(Vmap(UnitDirections(x),
                                 [&](Value unit) { return Jvp(y, x, Cast(unit, x.dtype())); }),
                            0, -1),
                   shape);
  }
  return Reshape(Vmap(UnitDirections(y),
                      [&](Value unit) {
                        return Grad(y, x,
                                    {.upstream = Cast(unit, y.dtype()), .zeros_if_unused = true});
                      }),
                 shape);
}

}  // namespace
}  // namespace internal

Value Jacobian(Operand y, Value x, JacobianMode mode) {
  return internal::Build("Jacobian", {y, x}, [&](internal::Builder& builder) {
    internal::RequireUsed(builder, y.value(), {x});
    return internal::BuildJacobian(y.value(), x, mode);
  });
}

Value Hessian(Operand y, Value x) {
  return internal::Build("Hessian", {y, x}, [&](internal::Builder&) {
    return internal::BuildJacobian(Grad(y, x), x, JacobianMode::kForward);
  });
}

Value HessianVectorProduct(Operand y, Value x, Value vector) {
  return internal::Build("HessianVectorProduct", {y, x, vector},
                         [&](internal::Builder&) { return Jvp(Grad(y, x), x, vector); });
}

}  // namespace pullback
