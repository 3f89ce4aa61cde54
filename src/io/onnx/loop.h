#pragma once

#include "io/onnx/operator.h"

namespace pullback::internal {

// A Scan where the sizes tell how many steps it takes, and otherwise a While.
Values ImportLoop(OnnxCall n);

}  // namespace pullback::internal
