#include "ops/batch_rules.h"

#include <numeric>

#include "ops/control/scan.h"
#include "ops/rules.h"

namespace pullback::internal {

Value AsMapped(Value x, bool mapped, const Dim& size) {
  return mapped ? x : Broadcast(x, Joined({size}, x.shape()));
}

Values AllMapped(const Call& call, const Batch& batch) {
  Values all;
  for (size_t i = 0; i < call.size(); ++i) {
    all.push_back(AsMapped(call[i], batch.mapped[i], batch.size));
  }
  return all;
}

std::vector<Type> ExampleTypes(const Call& call, const Batch& batch) {
  std::vector<Type> types = TypesOf(call.operands);
  for (size_t i = 0; i < types.size(); ++i) {
    if (batch.mapped[i]) types[i].shape.erase(types[i].shape.begin());
  }
  return types;
}

Values WithAxisOfExamples(const Call& call, const Batch& batch,
                          absl::FunctionRef<bool(size_t)> needs_axis) {
  const std::vector<Type> examples = ExampleTypes(call, batch);
  size_t rank = 0;
  for (const Type& example : examples) rank = std::max(rank, example.shape.size());
  Values operands(call.operands.begin(), call.operands.end());
  for (size_t i = 0; i < call.size(); ++i) {
    if (!batch.mapped[i] && !needs_axis(i)) continue;
    const Shape shape =
        Joined(Joined({batch.size}, Shape(rank - examples[i].shape.size(), 1)), examples[i].shape);
    operands[i] = ReshapeIfNeeded(AsMapped(call[i], batch.mapped[i], batch.size), shape);
  }
  return operands;
}

Value BatchElementwise(const Call& call, const Batch& batch) {
  const std::vector<Type> examples = ExampleTypes(call, batch);
  size_t rank = 0;
  for (const Type& example : examples) rank = std::max(rank, example.shape.size());
  Values aligned;
  for (size_t i = 0; i < call.size(); ++i) {
    Shape shape = Joined(Shape(1 + rank - examples[i].shape.size(), 1), examples[i].shape);
    if (batch.mapped[i]) shape[0] = batch.size;
    aligned.push_back(call[i].rank() == 0 ? call[i] : ReshapeIfNeeded(call[i], shape));
  }
  return call.Reapply(aligned);
}

Value BatchAlongAxis(const Call& call, const Batch& batch) {
  const int64_t axis = call.attributes.Int("axis");
  return call.builder.Add(call.op, AllMapped(call, batch),
                          call.attributes.With("axis", axis < 0 ? axis : axis + 1))[0];
}

Value BatchOverAxes(const Call& call, const Batch& /*batch*/) {
  // No axes would mean all of them, so a scalar example is given one.
  const bool scalars = call[0].rank() == 1;
  const Value x = scalars ? Unsqueeze(call[0], 1) : call[0];
  Ints axes = call.attributes.Get<Ints>("axes");
  if (axes.empty()) {
    axes.resize(x.rank() - 1);
    std::iota(axes.begin(), axes.end(), 0);
  }
  for (int64_t& axis : axes) axis = axis < 0 ? axis : axis + 1;
  const Value result = call.builder.Add(call.op, {&x, 1}, call.attributes.With("axes", axes))[0];
  return scalars ? ReshapeIfNeeded(result, call[0].shape()) : result;
}

Values BatchRows(const Call& call, const Batch& batch) {
  Values operands = AllMapped(call, batch);
  const Dim rows = operands[0].dim(1);
  for (Value& x : operands) {
    x = Reshape(x, Replaced(Replaced(x.shape(), 0, {}), 0, {batch.size * rows}));
  }
  Values results = call.builder.Add(call.op, operands, call.attributes);
  for (Value& y : results) y = Reshape(y, Replaced(y.shape(), 0, {batch.size, rows}));
  return results;
}

Values BatchExpansion(const Call& call, const Batch& batch) {
  const Closure expansion =
      Trace(call.builder, ExampleTypes(call, batch), [&](const Values& example) -> Values {
        return call.op.expand({call.builder, call.op, example, call.attributes});
      });
  return batch.replay(call.builder, *expansion.function, Joined({}, call.operands), batch.size);
}

Values BatchOneByOne(const Call& call, const Batch& batch) {
  const Selection mapped(0, call.size(), [&](size_t i) { return batch.mapped[i]; });
  return AddScan(call.builder, {}, mapped.From(call.operands),
                 {{"length", batch.size}, {"steps_per_row", 0}}, [&](const Values& rows) {
                   Values example = Joined({}, call.operands);
                   std::span<const Value> rest = rows;
                   mapped.Into(example, rest);
                   return call.builder.Add(call.op, example, call.attributes);
                 });
}

}  // namespace pullback::internal
