#pragma once

#include "pullback/value.h"

namespace pullback::internal {

// MatMul(a, b). If a is a softmax of scaled and masked products, as exporters spell attention out,
// it is an Attention instead, which keeps no scores.
Value MatMulOrAttention(Value a, Value b);

}  // namespace pullback::internal
