#include "cpu/emit/write_unrolled.h"

#include "codegen/costs.h"
#include "codegen/fill_waits.h"
#include "codegen/unroller.h"
#include "cpu/emit/places.h"

namespace pullback::internal::emit {

namespace {

// Then another packing would gain little for the time that trying it takes.
bool UsesLanesWell(const codegen::Code& code) {
  const int64_t vectors = std::ranges::count(code.statements, Form::kVector, &Statement::form);
  const int64_t moves = std::ranges::count_if(code.statements, [](const Statement& s) {
    return s.op == Op::kLane || s.op == Op::kJoin || s.op == Op::kShuffle;
  });
  return 2 * vectors > std::ssize(code.statements) && 6 * moves < vectors;
}

// Such code cannot start again, and so must not be hopeful.
bool OverwritesAnArgument(std::span<const Address> results, std::span<const Address> arguments) {
  absl::flat_hash_set<std::pair<int, int64_t>> written;
  for (const Address& result : results) written.emplace(result.slot, result.offset);
  return std::ranges::any_of(arguments, [&](const Address& argument) {
    return written.contains({argument.slot, argument.offset});
  });
}

}  // namespace

Unrolled WriteUnrolled(const Function& function, const InstructionSet& set,
                       std::span<const Address> addresses,
                       absl::FunctionRef<Address(const TensorPtr&)> keep) {
  const codegen::Dialect dialect = DialectOf(set, codegen::WidestOf(function)).value();
  Unrolled best;
  const auto write = [&](const codegen::Packing& packing, bool hopes) {
    codegen::CodeBuilder builder(dialect);
    builder.hopeful = hopes;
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
    best.local_bytes = std::max(best.local_bytes, unroller.local_bytes());
    return std::move(builder).Finish();
  };
  const size_t results = function.results.size();
  const bool hopeful = !OverwritesAnArgument(addresses.first(results), addresses.subspan(results));
  double least = std::numeric_limits<double>::infinity();
  for (const codegen::Packing& packing : codegen::PackingsToTry(function)) {
    codegen::Code tried = write(packing, hopeful);
    const double cost = codegen::EstimateTime(tried);
    if (cost >= least) continue;
    least = cost;
    best.code = std::move(tried);
    if (UsesLanesWell(best.code)) break;
  }
  if (best.code.is_hopeful) best.careful = write({}, false);
  if (best.careful && codegen::EstimateTime(*best.careful) < 1.05 * least) {
    best.code = *std::exchange(best.careful, std::nullopt);
  }
  codegen::FillWaits(best.code);
  return best;
}

}  // namespace pullback::internal::emit
