#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

// Its fourth operand is the cotangent of Attention's result, and its three results are those of the
// queries, keys and values.
bool IsAttentionGrad(const OpDef& op);

}  // namespace pullback::internal
