// A processor looks too few instructions ahead to overlap one long chain of statements with the
// next. So a loop whose body is such a chain runs several iterations at once, as strands.
#pragma once

#include "codegen/code.h"

namespace pullback::internal::codegen {

// How many strands would keep the processor busy in the code's most costly loop.
int StrandsWanted(const Code& code);

// Takes the statements from each strand in turn. Those of different strands must not depend on each
// other through memory.
void Interleave(Code& code);

}  // namespace pullback::internal::codegen
