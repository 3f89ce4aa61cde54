// How machine code finds its arrays.
#pragma once

#include <cstddef>

#include "codegen/code_builder.h"
#include "cpu/plan.h"

namespace pullback::internal::emit {

// The member of the Invocation that lies at this offset.
codegen::Expr Invoked(codegen::CodeBuilder& builder, size_t offset);

// With `steps` as in Tile::Locate. They may be absent for the first tile.
codegen::Place Locate(codegen::CodeBuilder& builder, const Address& address,
                      codegen::Expr steps = {});

}  // namespace pullback::internal::emit
