#include "cpu/emit/write_unrolled.h"

#include <numeric>

#include "codegen/unroller.h"
#include "cpu/emit/places.h"

namespace pullback::internal::emit {

Unrolled WriteUnrolled(const Function& function, const InstructionSet& set,
                       std::span<const Address> addresses,
                       absl::FunctionRef<Address(const TensorPtr&)> keep) {
  const codegen::Dialect dialect = DialectOf(set, codegen::WidestOf(function)).value();
  Unrolled best;
  double least = std::numeric_limits<double>::infinity();
  for (const codegen::Packing& packing : codegen::PackingsToTry(function)) {
    codegen::CodeBuilder builder(dialect);
    builder.SetSource(function.nodes.back().origin, "Copy");
    codegen::Surroundings around = {
        .key = Locate(builder, {kKeySlot}),
        .locals = {Invoked(builder, offsetof(Invocation, locals))},
        .constant = [&](const TensorPtr& tensor) { return Locate(builder, keep(tensor)); }};
    for (const Address& address : addresses) {
      (around.results.size() < function.results.size() ? around.results : around.arguments)
          .push_back(Locate(builder, address));
    }
    codegen::Unroller unroller(builder, packing, std::move(around));
    unroller.Write(function);
    Unrolled tried = {std::move(builder).Finish(), unroller.local_bytes()};
    const std::vector<double> costs = codegen::EstimateCosts(tried.code);
    if (const double cost = std::reduce(costs.begin(), costs.end()); cost < least) {
      least = cost;
      best = std::move(tried);
    }
  }
  return best;
}

}  // namespace pullback::internal::emit
