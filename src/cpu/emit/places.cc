#include "cpu/emit/places.h"

#include "codegen/memory.h"

namespace pullback::internal::emit {

using namespace codegen;  // NOLINT(*-using-namespace): this folder is that one's reader.

Expr Invoked(CodeBuilder& builder, size_t offset) {
  const Expr invocation = builder.Pure({.op = Op::kArguments, .form = Form::kAddress});
  return LoadAddress({.base = invocation, .offset = static_cast<int64_t>(offset)});
}

Place Locate(CodeBuilder& builder, const Address& address, Expr steps) {
  const Expr base = address.slot == kScratchSlot
                        ? Invoked(builder, offsetof(Invocation, scratch))
                        : LoadAddress({.base = Invoked(builder, offsetof(Invocation, slots)),
                                       .offset = address.slot * int64_t{sizeof(void*)}});
  const Place first = {.base = base, .offset = address.offset};
  return steps.ok() ? Step(first, steps, address.per_row) : first;
}

}  // namespace pullback::internal::emit
