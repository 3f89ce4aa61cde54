// How good predictions are.
#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "pullback/tensor.h"

namespace pullback {

class ConfusionMatrix {
 public:
  // Predictions are class numbers, or scores with the classes along their last axis. Labels are
  // class numbers, or one-hot in the shape of the scores.
  static absl::StatusOr<ConfusionMatrix> Of(const Tensor& predictions, const Tensor& labels);

  int classes() const { return classes_; }
  int64_t Count(int actual, int predicted) const;
  double Accuracy() const;
  // Each is 0 where its denominator is.
  double Precision(int of_class) const;
  double Recall(int of_class) const;
  double F1(int of_class) const;
  // The mean over the classes that occur, as a label or as a prediction.
  double MacroF1() const;
  // A row for each actual class.
  std::string ToString() const;

 private:
  int classes_ = 0;
  std::map<std::pair<int, int>, int64_t> counts_;
  std::map<int, int64_t> actual_;
  std::map<int, int64_t> predicted_;
};

// These have the form that a Metric takes.
absl::StatusOr<double> Accuracy(const Tensor& predictions, const Tensor& labels);
absl::StatusOr<double> MacroF1(const Tensor& predictions, const Tensor& labels);
// For one score for each label of 0 or 1. Ties count half.
absl::StatusOr<double> RocAuc(const Tensor& scores, const Tensor& labels);
// For arrays of one shape, over all their elements.
absl::StatusOr<double> MeanAbsoluteError(const Tensor& predictions, const Tensor& labels);
absl::StatusOr<double> MeanSquaredError(const Tensor& predictions, const Tensor& labels);
absl::StatusOr<double> RootMeanSquaredError(const Tensor& predictions, const Tensor& labels);
// The coefficient of determination, averaged over the columns.
absl::StatusOr<double> RSquared(const Tensor& predictions, const Tensor& labels);

}  // namespace pullback
