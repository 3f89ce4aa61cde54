#include "cuda/lowerings.h"
#include "graph/failure.h"

namespace pullback::internal::cuda {
namespace {

View ValidIndices(ArrayBuilder& builder, const View& indices, const Extents& indexed) {
  return builder.Add(
      {.kind = Array::Kind::kValidIndex,
       .dtype = kInt64,
       .shape = indices.shape(),
       .operands = {indices},
       .parameters = {indexed[1]},
       .failure = FailureOf(*builder.node, std::array{Type{kInt64, ToShape(indexed)}})});
}

}  // namespace

View LowerGather(ArrayBuilder& builder, const View& data, const View& indices) {
  const Extents shape = ResultShape(builder);
  const DType dtype = builder.DTypeOf(data);
  const View valid =
      Reshaped(ValidIndices(builder, indices, data.shape()), {shape[0], shape[1], 1});
  if (data.size() == 0) return builder.Fill(Tensor(dtype, {}), shape);
  return builder.Add({Array::Kind::kGather, dtype, shape, {data, Broadcasted(valid, shape)}});
}

// Atomic additions would give other bits in each run, so every element collects its own terms. It
// looks through all the picks if that is little work, and otherwise finds its own by sorting them.
View LowerScatterAdd(ArrayBuilder& builder, const View& updates, const View& indices) {
  constexpr int64_t kFewPicks = 4;
  constexpr int64_t kLittleWork = 1 << 25;
  const Extents shape = ResultShape(builder);
  const auto [batch, count, width] = ThreeAxes(shape);
  const int64_t picks = updates.shape()[1];
  const DType dtype = builder.DTypeOf(updates);
  const View valid = ValidIndices(builder, indices, shape);
  if (picks > std::max(kFewPicks, kLittleWork / ElementCount(shape))) {
    return builder.Add(
        {Array::Kind::kPickedSum, dtype, shape, {updates, valid, ArgSort(builder, valid, false)}});
  }
  const Extents all = {batch, picks, count, width};
  const View is_picked = builder.Map(
      Primitive::kEqual, kBool, all,
      {Reshaped(valid, {batch, picks, 1, 1}), Reshaped(builder.Iota(count), {count, 1})});
  const View terms = builder.Map(Primitive::kWhere, dtype, all,
                                 {is_picked, Reshaped(updates, {batch, picks, 1, width}),
                                  builder.Fill(Tensor(dtype, {}), {})});
  return builder.Reduce(Primitive::kSum, Reshaped(terms, {batch, picks, count * width}));
}

// A merge sort, in which each element of each round is found by a search of its own.
View ArgSort(ArrayBuilder& builder, const View& keys, bool descending) {
  const int64_t length = keys.shape()[1];
  const View dense = builder.Dense(keys);
  View order = builder.Copy(Broadcasted(builder.Iota(length), keys.shape()));
  for (int64_t run = 1; run < length; run *= 2) {
    order = builder.Add({.kind = Array::Kind::kMerged,
                         .dtype = kInt64,
                         .shape = keys.shape(),
                         .operands = {dense, order},
                         .parameters = {run, descending ? 1 : 0}});
  }
  return order;
}

}  // namespace pullback::internal::cuda
