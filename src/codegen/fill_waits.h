#pragma once

#include "codegen/code.h"

namespace pullback::internal::codegen {

// Depth-first order puts each long chain of statements in one piece, and a processor looks too few
// instructions ahead to overlap it with the next. This fills a chain's waits with later statements,
// as far as registers allow.
void FillWaits(Code& code);

}  // namespace pullback::internal::codegen
