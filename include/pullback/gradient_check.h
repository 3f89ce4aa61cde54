#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "pullback/program.h"

namespace pullback {

struct GradientCheckOptions {
  // Inputs or parameters. By default, every float one that the outputs depend on.
  Values wrt = {};
  // 2 checks second derivatives too, in all four pairings of the two modes.
  int order = 2;
  // The largest relative error that passes.
  double tolerance = 1e-5;
  // A value with more elements than this is checked along random directions instead.
  int64_t most_elements = 256;
  int directions = 4;
  uint64_t seed = 0;
  std::string device = "cpu";
  // If there are more values than this, each random direction moves all of them at once.
  int64_t most_values = 32;
  // Hears what fraction of the work is done.
  std::function<void(double)> on_progress = {};
};

// One derivative beside its finite difference.
struct GradientComparison {
  std::string mode;  // Such as "reverse" or "forward over reverse".
  std::string wrt;
  std::optional<Extents> index;  // Nothing for a random direction.
  double analytic = 0;
  double numeric = 0;
  double error = 0;  // Relative, and never below what rounding accounts for.
};

struct GradientReport {
  std::string ToString() const;

  bool passed = true;
  int64_t comparisons = 0;
  // When a random direction fails, this is narrowed down to an element.
  GradientComparison worst;
};

// Compares reverse and forward mode with central differences, at `inputs` and the graph's state,
// for a random weighting of `outputs`. The graph is run in float64, in training, with its random
// draws and the values under StopGradient held fixed. The state does not change.
absl::StatusOr<GradientReport> CheckGradients(const Graph& graph, const Values& outputs,
                                              Feeds inputs = {},
                                              const GradientCheckOptions& options = {});

}  // namespace pullback
