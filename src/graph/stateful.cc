#include "graph/stateful.h"

#include "graph/initialize.h"
#include "graph/state_store.h"

namespace pullback::internal {

Value AddStateful(Builder& builder, std::string_view op, const std::string& name, const Type& type,
                  absl::FunctionRef<Tensor()> make) {
  const Value leaf = builder.AddNamedLeaf(op, name, type);
  builder.state().store().Declare(name, type, make);
  return leaf;
}

Value AddStateful(Builder& builder, std::string_view op, const std::string& name, const Type& type,
                  const Initializer& initializer) {
  return AddStateful(builder, op, name, type, [&] {
    return Initialize(initializer, type.dtype, ToExtents(type.shape), builder.state().seed(), name);
  });
}

}  // namespace pullback::internal
