#include "ops/control/batched_subgraph.h"

#include "ops/control/subgraphs.h"

namespace pullback::internal {

FunctionPtr BatchedSubgraph(Builder& builder, const Batch& batch, const Function& single,
                            const std::vector<Type>& types) {
  const auto replay = [&](const Values& arguments) {
    Values results = batch.replay(builder, single, arguments, batch.size);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = AsMapped(results[i], IsMapped(TypeOf(results[i]), single, i), batch.size);
    }
    return results;
  };
  return Trace(builder, types, replay).function;
}

}  // namespace pullback::internal
