// Examples for training, and the order in which they are taken.
#pragma once

#include <functional>

#include "pullback/io.h"

namespace pullback {

// The numbers of some examples.
using Minibatch = std::vector<int64_t>;

// Fill one in for a source of your own.
struct Dataset {
  // The examples from `first` on, up to but not including `end`.
  Dataset Part(int64_t first, int64_t end) const;

  int64_t size = 0;
  // Arrays named as the graph's inputs, with these examples along their first axes. The trainer
  // calls it on a thread of its own, and expects the same arrays for the same examples.
  std::function<absl::StatusOr<NamedTensors>(const Minibatch&)> read;
  // Optional. A minibatch holds examples of only one bucket.
  std::function<int64_t(int64_t example)> bucket = {};
};

// Each array has the examples along its first axis.
absl::StatusOr<Dataset> TensorDataset(NamedTensors arrays);

// The same for .npy files by name. They are mapped, so they may be larger than memory.
absl::StatusOr<Dataset> MappedDataset(const std::map<std::string, std::filesystem::path>& files);

struct PaddedDatasetOptions {
  // The arrays whose first axis is the example's length.
  std::vector<std::string> padded;
  // An added array [examples, length], with 1 for what is real and 0 for padding.
  std::string mask = "mask";
  DType mask_dtype = kBool;
  // Lengths are rounded up to a multiple of this, and each is a bucket, so few plans are needed.
  int64_t multiple = 8;
  // What to pad an array with in place of zeros, as in {{"labels", -100}}.
  std::map<std::string, double> fill = {};
};

// For examples of varying length.
absl::StatusOr<Dataset> PaddedDataset(std::vector<NamedTensors> examples,
                                      const PaddedDatasetOptions& options);

struct BatchOptions {
  int64_t size = 32;
  bool shuffle = true;
  uint64_t seed = 0;
  // Orders the minibatches by their number of examples, and otherwise keeps their order. Equal
  // sizes then run together, and short ones come last.
  bool largest_first = true;
};

// Every example once. The result depends on the arguments alone, on any machine.
std::vector<Minibatch> OrderMinibatches(const Dataset& data, const BatchOptions& options,
                                        int64_t epoch);

}  // namespace pullback
