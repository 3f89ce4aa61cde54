#include "ops/array/update_rows.h"

#include <cstring>

#include "base/visit_dtype.h"
#include "graph/scalar_math.h"
#include "ops/rules.h"
#include "pullback/ops/slice.h"

namespace pullback::internal {
namespace {

using Inputs = std::span<const TensorView>;
using Outputs = std::span<const MutableTensorView>;

// Calls change(from, to, count) for each index.
template <typename T>
void ChangeRows(Inputs operands, const MutableTensorView& result, const auto& change) {
  auto* table = static_cast<T*>(result.data());
  if (table != operands[0].data()) {
    std::memcpy(table, operands[0].data(), result.size() * sizeof(T));
  }
  const auto* from = static_cast<const T*>(operands[1].data());
  const auto* next = static_cast<const int64_t*>(operands[2].data());
  const int64_t length = result.shape()[1];
  const int64_t width = result.shape()[2];
  const int64_t count = operands[1].shape()[2];
  const int64_t starts = length - count / width + 1;
  for (int64_t batch = 0; batch < result.shape()[0]; ++batch, table += length * width) {
    for (int64_t i = 0; i < operands[1].shape()[1]; ++i, ++next, from += count) {
      const int64_t index = *next < 0 ? *next + starts : *next;
      Require(index >= 0 && index < starts, "an index is out of range for an axis of size ",
              length);
      change(from, table + index * width, count);
    }
  }
}

void SetRowsKernel(const Attributes&, Inputs operands, Outputs results) {
  VisitBits(results[0].dtype(), [&]<typename T>() {
    ChangeRows<T>(operands, results[0], [](const T* from, T* to, int64_t count) {
      std::memcpy(to, from, count * sizeof(T));
    });
  });
}

void AddRowsKernel(const Attributes&, Inputs operands, Outputs results) {
  VisitArithmetic(results[0].dtype(), [&]<typename T>() {
    constexpr Primitive kSum = std::same_as<T, bool> ? Primitive::kMaximum : Primitive::kAdd;
    ChangeRows<T>(operands, results[0], [](const T* from, T* to, int64_t count) {
      for (int64_t i = 0; i < count; ++i) to[i] = ScalarApply<kSum>(to[i], from[i]);
    });
  });
}

OpDef RowKernel(std::string name, HostKernel kernel) {
  return {.name = std::move(name),
          .arity = 3,
          .traits = {Trait::kUpdatesRows},
          .primitive = Primitive::kHostKernel,
          .infer = [](const Call& call) { return TypeOf(call[0]); },
          .kernel = std::move(kernel),
          .kernel_takes_rows = false};
}

const OpDef& AddRowsOp() {
  static const OpDef kOp = RowKernel("AddRows", AddRowsKernel);
  return kOp;
}

std::vector<AttributeSpec> TypeSpecs() { return {{"dtype", kFloat32}, {"shape", Shape()}}; }

Type TypeGiven(const Call& call) {
  return {call.attributes.Get<DType>("dtype"), call.attributes.Get<Shape>("shape")};
}

const OpDef& UnwrittenOp() {
  static const OpDef kOp = {.name = "Unwritten",
                            .arity = 0,
                            .attributes = TypeSpecs(),
                            .primitive = Primitive::kHostKernel,
                            .infer = TypeGiven,
                            .kernel = [](const Attributes&, Inputs, Outputs) {}};
  return kOp;
}

Value ExpandUnwritten(const Call& call) {
  const Type type = TypeGiven(call);
  RequireValidShape(type.shape);
  if (!call.builder.context.for_the_cpu || ElementCount(type.shape).size() <= kLargestRewritten) {
    return Full(call.builder, type, 0);
  }
  return call.builder.Add(UnwrittenOp(), {}, call.attributes)[0];
}

Value WriteRows(Value table, Value rows, Value starts) {
  return Apply("WriteRows", {table, rows, starts});
}

// As [b, 1].
Value CheckedStarts(const Call& call) {
  return Unsqueeze(
      CheckedIndices(call[2], call[0].dim(1) - call[1].dim(1) + 1, "the start of the slice"), 1);
}

Value ExpandWriteRows(const Call& call) {
  const Value table = call[0];
  const Value rows = call[1];
  Require(table.rank() == 3 && rows.rank() == 3 &&
              call.Equal(Replaced(table.shape(), 1, {}), Replaced(rows.shape(), 1, {})) &&
              call.Equal(call[2].shape(), {table.dim(0)}),
          "needs arrays [b, n, k] and [b, m, k] and starts [b], not ", table.shape(), ", ",
          rows.shape(), " and ", call[2].shape());
  SharedDType(call.operands.first(2));
  const Value starts = CheckedStarts(call);
  if (call.builder.context.for_the_cpu && AreFewRows(rows.dim(1), table.shape(), 1)) {
    return SetRows(table, Reshape(rows, {rows.dim(0), 1, rows.dim(1) * rows.dim(2)}), starts);
  }
  // Positions outside the slice read the old elements, which follow the new ones.
  const Value count = DimValue(call.builder, rows.dim(1), kInt64);
  const Value position = Unsqueeze(Iota(call.builder, table.dim(1)), 0);
  const Value offset = position - starts;
  return Apply("GatherRows", {Concat({rows, table}, 1),
                              Where((offset >= 0) & (offset < count), offset, position + count)});
}

Value TransposeWriteRows(const Call& call, Value cotangent, int operand) {
  if (operand == 0) return WriteRows(cotangent, Full(call.builder, TypeOf(call[1]), 0), call[2]);
  const Value offsets = Unsqueeze(Iota(call.builder, call[1].dim(1)), 0);
  return Apply("GatherRows", {cotangent, CheckedStarts(call) + offsets});
}

}  // namespace

bool AreFewRows(const Dim& count, const Shape& table, int64_t axis, int64_t largest_rewritten) {
  constexpr int64_t kLeastRowsForEachChanged = 8;
  const auto exceeds = [](const Dim& size, int64_t bound) {
    return !size.is_known() || size.size() > bound;
  };
  return count.is_known() && count.size() > 0 && ElementCount(table) != 0 &&
         exceeds(table[axis], kLeastRowsForEachChanged * count.size() - 1) &&
         exceeds(SizeOfAxes(table, axis, std::ssize(table)), largest_rewritten);
}

Shape AroundAxis(const Shape& shape, int64_t axis) {
  return {SizeOfAxes(shape, 0, axis), shape[axis], SizeOfAxes(shape, axis + 1, std::ssize(shape))};
}

Value WriteAlong(Value x, Value update, int64_t axis, Value start) {
  const Shape table = AroundAxis(x.shape(), axis);
  const Value rows = Reshape(update, Replaced(table, 1, {update.dim(axis)}));
  return Reshape(WriteRows(Reshape(x, table), rows, Broadcast(start, {table[0]})), x.shape());
}

Value Unwritten(Builder& builder, const Type& type) {
  return builder.Add("Unwritten", {}, {{"dtype", type.dtype}, {"shape", type.shape}});
}

Value SetRows(Value table, Value rows, Value indices) {
  static const OpDef kOp = RowKernel("SetRows", SetRowsKernel);
  return table.builder()->Add(kOp, Values{table, rows, indices}, {})[0];
}

Value AddRows(Value table, Value rows, Value indices) {
  return table.builder()->Add(AddRowsOp(), Values{table, rows, indices}, {})[0];
}

bool IsAddRows(const OpDef& op) { return &op == &AddRowsOp(); }
bool IsUnwritten(const OpDef& op) { return &op == &UnwrittenOp(); }

void RegisterUpdateRows(OpRegistry& ops) {
  ops.Add({.name = "WriteRows",
           .summary = "x, but with result[b, starts[b] + m, :] = rows[b, m, :].",
           .arity = 3,
           .traits = {Trait::kUpdatesRows},
           .expand = ExpandWriteRows,
           .jvp =
               [](const Call& c, const Values& t) {
                 return WriteRows(OrZeros(t[0], c[0]), OrZeros(t[1], c[1]), c[2]);
               },
           .transpose = TransposeWriteRows,
           .batch = BatchRows});
  ops.Add({.name = "Unwritten",
           .summary = "An array whose elements are written before they are read. Until then they "
                      "are 0, or what an earlier step or run of the program has left.",
           .arity = 0,
           .attributes = TypeSpecs(),
           .expand = ExpandUnwritten});
}

}  // namespace pullback::internal
