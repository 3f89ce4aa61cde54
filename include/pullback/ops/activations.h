#pragma once

#include <cstdint>

#include "pullback/value.h"

namespace pullback {

// The gradient at 0 is 0.
Value Relu(Operand x);
Value Relu6(Operand x);
// `slope` may be a parameter, which makes this PReLU.
Value LeakyRelu(Operand x, Operand slope = 0.01);
Value Elu(Operand x, double alpha = 1);
Value Celu(Operand x, double alpha = 1);
Value Selu(Operand x);
Value Gelu(Operand x);
// The approximation of GELU by tanh.
Value GeluTanh(Operand x);
Value Silu(Operand x);
Value Mish(Operand x);
Value Sigmoid(Operand x);
Value LogSigmoid(Operand x);
Value Softplus(Operand x);
Value Softsign(Operand x);
// Clamps to ±1.
Value HardTanh(Operand x);
// Clamps x/6 + 1/2 to [0, 1].
Value HardSigmoid(Operand x);
Value HardSwish(Operand x);

// A row of −∞ gives zeros.
Value Softmax(Operand x, int64_t axis = -1);
Value LogSoftmax(Operand x, int64_t axis = -1);

}  // namespace pullback
