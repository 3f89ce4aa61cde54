// The elementary functions that most programs spend their time in, written out as arithmetic. They
// then need no call, run in every lane, and share their common parts, as a sine and a cosine do.
#pragma once

#include "codegen/code_builder.h"

namespace pullback::internal::codegen {

bool IsWrittenOut(Primitive primitive, DType dtype);
Expr WriteOut(Primitive primitive, Expr a, Expr b = {});

}  // namespace pullback::internal::codegen
