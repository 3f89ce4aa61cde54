// Operators that read and write at computed positions.
#include "io/onnx/operator.h"
#include "pullback/autodiff.h"

namespace pullback::internal {
namespace {

// The indices may be smaller than the data on the other axes.
Value ImportGatherElements(OnnxCall n) {
  const int64_t axis = n.Axis(0);
  Value x = n[0];
  for (int64_t other = 0; other < x.rank(); ++other) {
    if (other != axis && x.dim(other) != n[1].dim(other)) x = Narrow(x, other, 0, n[1].dim(other));
  }
  return GatherAlong(x, n[1], axis);
}

Value ImportGatherNd(OnnxCall n) {
  const std::function<Value(Value, Value, int64_t)> gather = [&](Value x, Value indices,
                                                                 int64_t batch_axes) {
    if (batch_axes <= 0) return GatherNd(x, indices);
    return Vmap({x, indices}, [&](const Values& one) {
      return Values{gather(one[0], one[1], batch_axes - 1)};
    })[0];
  };
  return gather(n[0], n[1], n.Int("batch_dims", 0));
}

// Each element's position in row-major order.
Value PositionsOf(Value x) {
  return Reshape(Iota(*x.builder(), ElementCount(x.shape())), x.shape());
}

// For each position of `like`, the last of the updates that go there, and `like` itself if none
// does.
Value Overwritten(Value like, Value positions, Value updates) {
  const Dim count = positions.dim(0);
  const Value order = ArgSort(positions);
  const Value sorted = Gather(positions, order);
  const Value is_last = sorted != Narrow(Pad(sorted, {0}, {1}, {.fill = -1}), 0, 1, count);
  const Value winners = SegmentSum(Where(is_last, order + 1, 0), sorted, like.dim(0));
  return Where(winners > 0, Gather(Pad(updates, {1}, {0}), winners), like);
}

// For each position of `like`, the product of the updates that go there. Nothing is divided, so
// the derivatives are right at zeros.
Value ProductsAt(Value like, Value positions, Value updates) {
  const Value order = ArgSort(positions);
  const Value sorted = Gather(positions, order);
  const Value is_first = sorted != Narrow(Pad(sorted, {1}, {0}, {.fill = -1}), 0, 0, sorted.dim(0));
  const ScanResult running = Scan({ScalarLike(updates, 1)}, {Gather(updates, order), is_first},
                                  [](const Values& carries, const Values& rows) {
                                    const Value product = Where(rows[1], 1, carries[0]) * rows[0];
                                    return ScanResult{{product}, {product}};
                                  });
  return Overwritten(OnesLike(like), sorted, running.outputs[0]);
}

// `positions` says where in the data each of the updates goes.
Value Scattered(OnnxCall n, Value positions) {
  const Value x = Flatten(n[0], 0);
  const Value updates = Flatten(Broadcast(n[2], positions.shape()), 0);
  positions = Flatten(positions, 0);
  const std::string reduction = n.String("reduction", "none");
  if (reduction == "add") return Reshape(ScatterAdd(x, positions, updates), n[0].shape());
  if (reduction == "none") return Reshape(Overwritten(x, positions, updates), n[0].shape());
  if (reduction == "mul") return Reshape(x * ProductsAt(x, positions, updates), n[0].shape());
  Require(reduction == "max" || reduction == "min", "the reduction \"", reduction,
          "\" is not supported");
  const Value order = ArgSort(updates, {.descending = reduction == "min"});
  const Value extreme = Overwritten(x, Gather(positions, order), Gather(updates, order));
  return Reshape(reduction == "max" ? Maximum(x, extreme) : Minimum(x, extreme), n[0].shape());
}

Value ImportScatterElements(OnnxCall n) {
  OnnxNode on_positions = n;
  on_positions.inputs[0] = PositionsOf(n[0]);
  n.Find("axis");
  return Scattered(n, ImportGatherElements(on_positions));
}

// The indices count through the whole result, as those of MaxPool do.
Value ImportMaxUnpool(OnnxCall n) {
  const Ints window = n.List("kernel_shape");
  const Ints strides = n.List("strides", Ints(window.size(), 1));
  const Ints pads = n.List("pads", Ints(2 * window.size(), 0));
  Shape shape = n[0].shape();
  Require(shape.size() == window.size() + 2 && strides.size() == window.size() &&
              pads.size() == 2 * window.size(),
          "the window, strides and pads do not fit ", shape);
  for (size_t i = 0; i < window.size(); ++i) {
    shape[i + 2] = (shape[i + 2] - 1) * strides[i] + window[i] - pads[i] - pads[i + window.size()];
  }
  // Runtimes disagree on which of two shapes the indices would then count through.
  Require(!n.Has(2) || n.Dims(2) == shape, "an output shape other than ", shape,
          " is not supported");
  const Dim count = ElementCount(shape);
  return Reshape(Overwritten(Full(n.builder, {n[0].dtype(), {count}}, 0),
                             CheckedIndices(Flatten(n[1], 0), count, "an index"), Flatten(n[0], 0)),
                 shape);
}

// Each position of the cache takes the row of the update that falls on it, if one does.
Value ImportTensorScatter(OnnxCall n) {
  const Value cache = n[0];
  const int64_t axis = n.Axis(-2);
  const std::string mode = n.String("mode", "linear");
  Require(axis > 0, "the axis cannot be that of the batch");
  Require(mode == "linear" || mode == "circular", "the mode \"", mode, "\" is unknown");
  const Value room = DimValue(n.builder, cache.dim(axis), kInt64);
  const Value count = DimValue(n.builder, n[1].dim(axis), kInt64);
  Value starts = n.Has(2) ? AsIndices(n[2]) : Full(n.builder, {kInt64, {cache.dim(0)}}, 0);
  starts =
      Check(starts, mode == "linear" ? (starts >= 0) & (starts <= room - count) : count <= room,
            "the update does not fit in the cache");
  Value rows = Unsqueeze(Iota(n.builder, cache.dim(axis)), 0) - Unsqueeze(starts, 1);
  if (mode == "circular") rows = Mod(rows, Maximum(room, 1));
  const Value inside = (rows >= 0) & (rows < count);
  const Shape none(cache.rank(), 0);
  const Value update = Pad(n[1], none, Replaced(none, axis, {1}));
  const Shape spread =
      Replaced(Replaced(Shape(cache.rank(), 1), 0, {rows.dim(0)}), axis, {rows.dim(1)});
  return Where(Reshape(inside, spread), GatherEach(update, Where(inside, rows, count), axis),
               cache);
}

// An index out of range gives a row that is all "off".
Value ImportOneHot(OnnxCall n) {
  const Dim depth = n.context.Known(Reshape(Cast(n[1], kInt64), {})).ToDims()[0];
  const int64_t axis = n.Int("axis", -1);
  const Value given = Unsqueeze(Cast(n[0], kInt64), axis);
  const Value indices = Where(given < 0, given + DimValue(n.builder, depth, kInt64), given);
  return Where(indices == AlongAxis(Iota(n.builder, depth), axis, indices.rank()),
               Select(n[2], 0, 1), Select(n[2], 0, 0));
}

Value ImportReverseSequence(OnnxCall n) {
  const int64_t time_axis = n.Int("time_axis", 0);
  const Value times = AlongAxis(Iota(n.builder, n[0].dim(time_axis)), time_axis, n[0].rank());
  const Value lengths = AlongAxis(n[1], n.Int("batch_axis", 1), n[0].rank());
  return GatherAlong(n[0], Where(times < lengths, lengths - 1 - times, times), time_axis);
}

Values ImportTopK(OnnxCall n) {
  const Dim k = n.Has(1) ? n.Size(1) : Dim(n.Attribute("k").i());
  const auto [values, indices] = TopK(n[0], k, {n.Axis(-1), n.Flag("largest", true)});
  return {values, indices};
}

Value NegativeLogLikelihood(OnnxCall n, Value log_probabilities) {
  Value labels = AsIndices(n[1]);
  Value weights = OnesLike(Select(log_probabilities, 1, 0));
  if (const auto* ignored = n.Find("ignore_index")) {
    weights = Where(labels == ignored->i(), 0, weights);
    labels = Where(labels == ignored->i(), 0, labels);
  }
  labels = CheckedIndices(labels, log_probabilities.dim(1), "a label");
  if (n.Has(2)) weights *= Gather(n[2], labels);
  const std::map<std::string, LossReduce> modes = {
      {"none", LossReduce::kNone}, {"sum", LossReduce::kSum}, {"mean", LossReduce::kMeanByWeight}};
  const auto mode = modes.find(n.String("reduction", "mean"));
  Require(mode != modes.end(), "the reduction must be none, sum or mean");
  return ReduceLoss(-Squeeze(GatherAlong(log_probabilities, Unsqueeze(labels, 1), 1), 1),
                    {weights, mode->second});
}

Values ImportSoftmaxCrossEntropyLoss(OnnxCall n) {
  const Value log_probabilities = LogSoftmax(n[0], 1);
  return {NegativeLogLikelihood(n, log_probabilities), log_probabilities};
}

}  // namespace

OnnxOperators IndexingOperators() {
  return {{"Gather", [](OnnxCall n) { return Gather(n[0], n[1], n.Axis(0)); }},
          {"GatherElements", ImportGatherElements},
          {"GatherND", ImportGatherNd},
          {"Scatter", ImportScatterElements},
          {"ScatterElements", ImportScatterElements},
          {"ScatterND", [](OnnxCall n) { return Scattered(n, GatherNd(PositionsOf(n[0]), n[1])); }},
          {"TensorScatter", ImportTensorScatter},
          {"MaxUnpool", ImportMaxUnpool},
          {"OneHot", {ImportOneHot, 2}},
          {"ReverseSequence", ImportReverseSequence},
          {"TopK", ImportTopK},
          {"NegativeLogLikelihoodLoss", [](OnnxCall n) { return NegativeLogLikelihood(n, n[0]); }},
          {"SoftmaxCrossEntropyLoss", ImportSoftmaxCrossEntropyLoss}};
}

}  // namespace pullback::internal
