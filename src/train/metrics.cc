#include "pullback/metrics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "base/error.h"

namespace pullback {
namespace {

using internal::CatchErrors;
using internal::Require;
using Numbers = std::vector<double>;

double Ratio(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

int64_t CountIn(const auto& counts, const auto& key) {
  return counts.contains(key) ? counts.at(key) : 0;
}

constexpr int kIgnoredLabel = -100;  // As in the cross-entropy, by default.

std::vector<int> ClassesOf(const Tensor& tensor, bool scores, bool may_ignore = false) {
  const Numbers values = tensor.ToDoubles();
  std::vector<int> classes;
  for (auto first = values.begin(); first != values.end();
       first += scores ? tensor.shape().back() : 1) {
    const double chosen =
        scores ? static_cast<double>(std::max_element(first, first + tensor.shape().back()) - first)
               : *first;
    Require((chosen >= 0 || (may_ignore && chosen == kIgnoredLabel)) &&
                chosen < std::numeric_limits<int>::max() && chosen == std::floor(chosen),
            chosen, " is not a class number");
    classes.push_back(static_cast<int>(chosen));
  }
  return classes;
}

Numbers Errors(const Tensor& predictions, const Tensor& labels) {
  Require(predictions.shape() == labels.shape() && labels.size() > 0,
          "predictions and labels must have one shape, with some elements, not ",
          predictions.shape(), " and ", labels.shape());
  Numbers errors = predictions.ToDoubles();
  std::ranges::transform(errors, labels.ToDoubles(), errors.begin(), std::minus());
  return errors;
}

double MeanOf(const Numbers& values, double (*term)(double)) {
  return std::transform_reduce(values.begin(), values.end(), 0.0, std::plus(), term) /
         static_cast<double>(values.size());
}

double Squared(double x) { return x * x; }

}  // namespace

absl::StatusOr<ConfusionMatrix> ConfusionMatrix::Of(const Tensor& predictions,
                                                    const Tensor& labels) {
  return CatchErrors([&] {
    const bool scores =
        IsFloat(predictions.dtype()) && predictions.rank() >= 2 && predictions.shape().back() > 1;
    const std::vector<int> predicted = ClassesOf(predictions, scores);
    const std::vector<int> actual =
        ClassesOf(labels, scores && labels.shape() == predictions.shape(), true);
    Require(predicted.size() == actual.size(), "the predictions ", predictions.shape(),
            " do not match the labels ", labels.shape());
    ConfusionMatrix matrix;
    for (size_t i = 0; i < actual.size(); ++i) {
      if (actual[i] == kIgnoredLabel) continue;
      ++matrix.counts_[{actual[i], predicted[i]}];
      ++matrix.actual_[actual[i]];
      ++matrix.predicted_[predicted[i]];
      matrix.classes_ = std::max({matrix.classes_, actual[i] + 1, predicted[i] + 1});
    }
    return matrix;
  });
}

int64_t ConfusionMatrix::Count(int actual, int predicted) const {
  return CountIn(counts_, std::pair(actual, predicted));
}

double ConfusionMatrix::Accuracy() const {
  int64_t right = 0;
  int64_t all = 0;
  for (const auto& [label, count] : actual_) {
    right += Count(label, label);
    all += count;
  }
  return Ratio(right, all);
}

double ConfusionMatrix::Precision(int of_class) const {
  return Ratio(Count(of_class, of_class), CountIn(predicted_, of_class));
}
double ConfusionMatrix::Recall(int of_class) const {
  return Ratio(Count(of_class, of_class), CountIn(actual_, of_class));
}
double ConfusionMatrix::F1(int of_class) const {
  return Ratio(2 * Count(of_class, of_class),
               CountIn(actual_, of_class) + CountIn(predicted_, of_class));
}

double ConfusionMatrix::MacroF1() const {
  std::map<int, int64_t> occurring = actual_;
  occurring.insert(predicted_.begin(), predicted_.end());
  double sum = 0;
  for (const auto& [label, count] : occurring) sum += F1(label);
  return sum * Ratio(1, std::ssize(occurring));
}

std::string ConfusionMatrix::ToString() const {
  std::string text;
  for (int actual = 0; actual < classes_; ++actual) {
    for (int predicted = 0; predicted < classes_; ++predicted) {
      absl::StrAppendFormat(&text, " %6d", Count(actual, predicted));
    }
    text += '\n';
  }
  return text;
}

absl::StatusOr<double> Accuracy(const Tensor& predictions, const Tensor& labels) {
  return CatchErrors(
      [&] { return internal::Unwrap(ConfusionMatrix::Of(predictions, labels)).Accuracy(); });
}

absl::StatusOr<double> MacroF1(const Tensor& predictions, const Tensor& labels) {
  return CatchErrors(
      [&] { return internal::Unwrap(ConfusionMatrix::Of(predictions, labels)).MacroF1(); });
}

absl::StatusOr<double> RocAuc(const Tensor& scores, const Tensor& labels) {
  return CatchErrors([&] {
    Require(scores.size() == labels.size(), "the scores ", scores.shape(),
            " do not match the labels ", labels.shape());
    std::array<Numbers, 2> by_label;
    const Numbers all = scores.ToDoubles();
    for (size_t i = 0; const double label : labels.ToDoubles()) {
      Require((label == 0 || label == 1) && !std::isnan(all[i]),
              "needs labels of 0 and 1, and scores that are not NaN");
      by_label[label == 1 ? 1 : 0].push_back(all[i++]);
    }
    auto& [negatives, positives] = by_label;
    Require(!negatives.empty() && !positives.empty(), "needs labels of both kinds");
    std::ranges::sort(negatives);
    int64_t half_wins = 0;
    for (const double score : positives) {
      const auto tied = std::ranges::equal_range(negatives, score);
      half_wins += (tied.begin() - negatives.begin()) + (tied.end() - negatives.begin());
    }
    return Ratio(half_wins, 2 * std::ssize(negatives) * std::ssize(positives));
  });
}

absl::StatusOr<double> MeanAbsoluteError(const Tensor& predictions, const Tensor& labels) {
  return CatchErrors([&] { return MeanOf(Errors(predictions, labels), std::abs); });
}

absl::StatusOr<double> MeanSquaredError(const Tensor& predictions, const Tensor& labels) {
  return CatchErrors([&] { return MeanOf(Errors(predictions, labels), Squared); });
}

absl::StatusOr<double> RootMeanSquaredError(const Tensor& predictions, const Tensor& labels) {
  return CatchErrors([&] { return std::sqrt(MeanOf(Errors(predictions, labels), Squared)); });
}

absl::StatusOr<double> RSquared(const Tensor& predictions, const Tensor& labels) {
  return CatchErrors([&] {
    const Numbers errors = Errors(predictions, labels);
    const Numbers truth = labels.ToDoubles();
    const size_t columns = labels.rank() < 2 ? 1 : labels.shape().back();
    const auto column_of = [&](const Numbers& all, size_t first) {
      Numbers column;
      for (size_t i = first; i < all.size(); i += columns) column.push_back(all[i]);
      return column;
    };
    double unexplained = 0;
    for (size_t column = 0; column < columns; ++column) {
      Numbers deviations = column_of(truth, column);
      const double mean = MeanOf(deviations, [](double x) { return x; });
      for (double& x : deviations) x -= mean;
      unexplained += MeanOf(column_of(errors, column), Squared) / MeanOf(deviations, Squared);
    }
    return 1 - unexplained / static_cast<double>(columns);
  });
}

}  // namespace pullback
