#pragma once

#include "codegen/code.h"

namespace pullback::internal::codegen {

// Makes one statement of two where the machine has one instruction for both: a choice between a
// result and 0, and in a derivative a product that is added. Two products are never fused with
// their sum, which would leave something of x·y − x·y.
void Contract(Code& code);

}  // namespace pullback::internal::codegen
