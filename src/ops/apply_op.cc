#include "ops/apply_op.h"

#include <algorithm>

#include "ops/fold_literals.h"
#include "ops/untyped.h"

namespace pullback::internal {

Value Apply(std::string_view op, const Operands& operands, const Attributes& attributes) {
  return Apply(op, 1, operands, attributes)[0];
}

Values Apply(std::string_view op, size_t result_count, const Operands& operands,
             const Attributes& attributes) {
  if (operands.empty()) return Values(result_count);
  if (result_count == 1 && std::ranges::all_of(operands, &Operand::is_literal)) {
    return {FoldLiterals(op, operands, attributes)};
  }
  return Build(BuilderOf(operands), {op, operands[0].where()}, result_count, [&](Builder& builder) {
    const OpDef& def = builder.ops()->At(op);
    return AddWithUntyped(builder, def, Resolve(builder, def, operands), attributes);
  });
}

}  // namespace pullback::internal
