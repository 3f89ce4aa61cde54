// The trainer. docs/training.md is its manual.
#pragma once

#include "pullback/communicator.h"
#include "pullback/dataset.h"
#include "pullback/metrics.h"
#include "pullback/optimizers.h"

namespace pullback {

// A loss, and how to minimize it. Several goals take their steps in turn on each minibatch.
struct Goal {
  Value loss;
  Optimizer optimizer = Adam();
  MinimizeOptions options = {};
  std::string name = "loss";
};

// It is scored on the whole validation set.
struct Metric {
  std::string name;
  Value predictions;
  Value labels;
  std::function<absl::StatusOr<double>(const Tensor& predictions, const Tensor& labels)> score;
};

using Scores = std::map<std::string, double>;

struct TrainReport {
  int64_t epoch = 0;  // From 1.
  int64_t step = 0;   // How many have been taken, over all epochs.
  // Each goal's loss by its name. After an epoch that is its mean over the examples, and there are
  // also "validation/NAME" for each goal and metric, with the validation set as one batch.
  Scores scores;
};

// How one epoch is better than another.
struct Monitor {
  // By default the first goal's loss, on the validation set if there is one.
  std::string score = {};
  bool higher_is_better = false;
  // Training stops after this many epochs without a better one, and goes back to the best.
  std::optional<int64_t> patience = {};
};

struct CheckpointOptions {
  // Training resumes from its own checkpoints here, and refuses another run's. Empty makes none.
  std::filesystem::path folder = {};
  // Beside the one after each epoch, one is saved when this many steps or seconds have passed.
  std::optional<int64_t> every_steps = {};
  double every_seconds = 600;
  int keep = 3;  // The best is kept too.
  // Whether SIGINT and SIGTERM save a checkpoint and make Train return a cancelled status.
  bool save_on_signal = true;
  // Whether checkpoints also hold what training never changes, in place of only its checksum.
  bool save_frozen = false;
};

struct TrainOptions {
  int64_t epochs = 1;
  BatchOptions batch = {};
  int64_t accumulate = 1;  // How many minibatches each rank puts into one step.

  std::optional<Dataset> validation = {};
  std::vector<Metric> metrics = {};
  Monitor monitor = {};
  // Returning false ends training.
  std::function<bool(const TrainReport&)> on_step = {};
  std::function<bool(const TrainReport&)> on_epoch = {};

  CheckpointOptions checkpoints = {};
  std::filesystem::path tensorboard = {};  // A folder for event files.
  bool show_progress = true;               // On standard error.
  CompileOptions compile = {};

  Communicator* communicator = nullptr;
  // If set, ranks take this many steps alone and then average their states. Otherwise they sum
  // their gradients in each step.
  std::optional<int64_t> average_every = {};
};

// Trains the graph's state, and returns a report for each epoch. The graph itself does not change.
// A step whose loss or gradient is not finite is an error, and leaves the state as it was before
// it.
absl::StatusOr<std::vector<TrainReport>> Train(const Graph& graph, const std::vector<Goal>& goals,
                                               const Dataset& data,
                                               const TrainOptions& options = {});

// The values in inference, for every example in order. Their first axis is the examples.
absl::StatusOr<std::vector<Tensor>> Predict(const Graph& graph, const Values& values,
                                            const Dataset& data, int64_t batch_size = 256,
                                            const CompileOptions& options = {});

}  // namespace pullback
