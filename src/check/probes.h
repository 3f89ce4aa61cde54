#pragma once

#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "check/wide_copy.h"
#include "pullback/gradient_check.h"

namespace pullback::internal {

// For each varied input that moves, by its index.
using Direction = std::map<size_t, Tensor>;

// Scalar functions of the varied inputs whose first derivatives are to be checked: a random
// weighting of the outputs, and for second order, random weightings of its own derivatives.
class Probes {
 public:
  // Along one direction, for one probe.
  struct Slopes {
    double reverse;
    double forward;
  };

  Probes(WideCopy& copy, const GradientCheckOptions& options, int64_t step,
         std::mt19937_64& random);

  size_t size() const { return names_.size(); }
  // What the probe is a derivative by: "", " over reverse" or " over forward".
  const std::string& name(size_t probe) const { return names_[probe]; }
  // The sum of the sizes of the terms that the probe adds up, which sets its rounding error.
  double magnitude(size_t probe) const { return magnitudes_[probe]; }
  const Tensor& gradient(size_t probe, size_t varied) const {
    return gradients_[probe * copy_.varied.size() + varied];
  }

  // Each probe, with the inputs moved by `distance` times `direction`.
  std::vector<double> At(const Direction& direction, double distance);
  std::vector<Slopes> Along(const Direction& direction);

 private:
  // The other inputs are at their points, with tangents of 0.
  std::vector<Tensor> Run(const Program& program, const Direction& points = {},
                          const Direction& tangents = {});

  WideCopy& copy_;
  int64_t step_;
  std::vector<std::string> names_;
  std::vector<double> magnitudes_;
  std::vector<Tensor> gradients_;
  std::vector<Tensor> zero_tangents_;
  Direction moved_;  // The latest points, whose memory the next ones take.
  std::optional<Program> values_;
  std::optional<Program> tangents_;
};

// Elements between 0.5 and 1.5 in size and of either sign, so that none hides a term.
Tensor RandomDirection(const Extents& shape, std::mt19937_64& random);

}  // namespace pullback::internal
