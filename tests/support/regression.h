#pragma once

#include "support/testing.h"

namespace pullback {

// A small float64 model with weighted examples. Those from 8 to 16 all have weight 0.
struct Regression {
  explicit Regression(LossReduce reduce = LossReduce::kMeanByWeight, double dropout = 0) {
    const Value hidden =
        Dropout(Tanh(layers::Dense("hidden", graph.Input("x", kFloat64, {"batch", 3}), 5)),
                {.rate = dropout});
    predictions = Squeeze(layers::Dense("out", hidden, 1), 1);
    loss = 2 * SquaredError(predictions, labels,
                            {graph.Input("weights", kFloat64, {"batch"}), reduce}) +
           0.1 * Mean(Square(hidden));
    graph.Output("loss", loss);
    std::ranges::fill(arrays.at("weights").values<double>().subspan(7, 9), 0);
  }

  absl::StatusOr<std::vector<TrainReport>> Train(TrainOptions options,
                                                 const Optimizer& optimizer = Adam{0.05}) const {
    options.show_progress = false;
    return pullback::Train(graph, {{loss, optimizer}}, Ok(TensorDataset(arrays)), options);
  }

  Graph graph;
  Value labels = graph.Input("y", kFloat64, {"batch"});
  Value predictions;
  Value loss;
  NamedTensors arrays = {{"x", RandomTensor({43, 3}, 1, kFloat64)},
                         {"y", RandomTensor({43}, 2, kFloat64)},
                         {"weights", RandomTensor({43}, 3, kFloat64, 0, 2)}};
};

inline Numbers WeightsOf(const Graph& graph) {
  Numbers all;
  for (const NamedValue& parameter : graph.parameters()) {
    std::ranges::copy(Ok(graph.state().Get(parameter.name)).ToDoubles(), std::back_inserter(all));
  }
  return all;
}

inline constexpr std::array kReducingModes = {LossReduce::kSum, LossReduce::kMeanByWeight,
                                              LossReduce::kMeanByNonzeroWeightCount};

}  // namespace pullback
