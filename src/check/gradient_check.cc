#include "pullback/gradient_check.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "absl/strings/str_format.h"
#include "base/error.h"
#include "base/strided.h"
#include "check/probes.h"

namespace pullback {
namespace internal {
namespace {

// Near the cube root of the precision, where truncation and rounding balance.
constexpr double kFirstStep = 1e-5;
// A kink or a pole within a step spoils a difference, and a shorter step gets clear of it.
constexpr double kStepRatio = 30;
constexpr int kMostRefinements = 3;
constexpr double kRounding = 8 * std::numeric_limits<double>::epsilon();

struct Difference {
  double slope;
  double noise;
};

class Checker {
 public:
  Checker(WideCopy& copy, int64_t step, const GradientCheckOptions& options)
      : copy_(copy),
        options_(options),
        random_(options.seed),
        probes_(copy, options, step, random_) {}

  GradientReport Run() && {
    if (std::ssize(copy_.varied) > options_.most_values) {
      CheckTogether(BalancedScales());
    } else {
      for (size_t varied = 0; varied < copy_.varied.size(); ++varied) CheckAlone(varied);
    }
    report_.passed = !HasFailed();
    return std::move(report_);
  }

 private:
  const Tensor& point() const { return copy_.varied[varied_].point; }

  bool HasFailed() const { return report_.worst.error > options_.tolerance; }

  // A moved tensor is not copied, as it would be from a list in braces.
  Direction AlongOwn(Tensor steps) const {
    Direction direction;
    direction[varied_] = std::move(steps);
    return direction;
  }

  // `done` counts values.
  void ShowProgress(double done) {
    done_ = std::max(done_, done / static_cast<double>(copy_.varied.size()));
    if (options_.on_progress) options_.on_progress(done_);
  }

  void CheckAlone(size_t varied) {
    varied_ = varied;
    const bool by_element = point().size() <= options_.most_elements;
    const int64_t count = by_element ? point().size() : options_.directions;
    for (int64_t i = 0; i < count; ++i) {
      if (!by_element && i > 0 && HasFailed()) return;  // Narrowing one down takes many runs.
      Record(by_element ? CompareElement(i) : CompareRandomDirection());
      ShowProgress(static_cast<double>(varied) +
                   static_cast<double>(i + 1) / static_cast<double>(count));
    }
  }

  // Values with steep gradients move less, so that they do not drown out the others.
  std::vector<double> BalancedScales() const {
    constexpr double kSmallest = 1e-3;
    std::vector<double> norms;
    for (size_t varied = 0; varied < copy_.varied.size(); ++varied) {
      const std::span<const double> g = probes_.gradient(0, varied).values<double>();
      const double norm = std::sqrt(std::transform_reduce(g.begin(), g.end(), g.begin(), 0.0));
      norms.push_back(std::isfinite(norm) ? norm : 0);
    }
    std::vector<double> sorted = norms;
    std::erase(sorted, 0);
    std::ranges::sort(sorted);
    const double modest = sorted.empty() ? 0 : sorted[sorted.size() / 4];
    for (double& norm : norms) norm = norm <= modest ? 1 : std::max(modest / norm, kSmallest);
    return norms;
  }

  // A group that fails is halved, until a value fails alone.
  void CheckTogether(const std::vector<double>& scales) {
    std::vector<std::pair<size_t, size_t>> pending = {{0, scales.size()}};
    while (!pending.empty() && !HasFailed()) {
      const auto [first, end] = pending.back();
      pending.pop_back();
      if (end - first == 1) {
        CheckAlone(first);
      } else if (!PassTogether(first, end, scales)) {
        pending.insert(pending.end(), {{(first + end) / 2, end}, {first, (first + end) / 2}});
      }
    }
  }

  bool PassTogether(size_t first, size_t end, const std::vector<double>& scales) {
    for (int i = 1; i <= options_.directions; ++i) {
      Direction direction;
      for (size_t varied = first; varied < end; ++varied) {
        direction[varied] = RandomDirection(copy_.varied[varied].point.shape(), random_);
        for (double& element : direction[varied].values<double>()) element *= scales[varied];
      }
      const GradientComparison comparison = Compare(direction, 1);
      if (comparison.error > options_.tolerance) return false;
      Record(comparison);
      ShowProgress(std::lerp(first, end, static_cast<double>(i) / options_.directions));
    }
    return true;
  }

  void Record(const GradientComparison& comparison) {
    if (report_.worst.mode.empty() || comparison.error > report_.worst.error) {
      report_.worst = comparison;
    }
  }

  GradientComparison CompareElement(int64_t element) {
    Tensor direction(kFloat64, point().shape());
    direction.values<double>()[element] = 1;
    GradientComparison comparison = Compare(
        AlongOwn(std::move(direction)), std::max(1.0, std::abs(point().values<double>()[element])));
    comparison.index = IndexAt(element, point().shape());
    return comparison;
  }

  // A direction that fails is halved, toward the half that is further off, down to one element.
  GradientComparison CompareRandomDirection() {
    const Direction direction = AlongOwn(RandomDirection(point().shape(), random_));
    GradientComparison whole = Compare(direction, 1);
    if (whole.error <= options_.tolerance) return whole;
    const auto gap_within = [&](int64_t first, int64_t end) {
      Tensor part(kFloat64, point().shape());
      std::ranges::copy(direction.at(varied_).values<double>().subspan(first, end - first),
                        part.values<double>().begin() + first);
      const GradientComparison comparison = Compare(AlongOwn(std::move(part)), 1);
      return std::isinf(comparison.error) ? comparison.error
                                          : std::abs(comparison.analytic - comparison.numeric);
    };
    int64_t first = 0;
    for (int64_t end = point().size(); end - first > 1;) {
      const int64_t middle = (first + end) / 2;
      (gap_within(first, middle) >= gap_within(middle, end) ? end : first) = middle;
    }
    GradientComparison element = CompareElement(first);
    return element.error > options_.tolerance ? element : whole;
  }

  std::vector<Difference> Differences(const Direction& direction, double step) {
    const std::vector<double> ahead = probes_.At(direction, step);
    const std::vector<double> behind = probes_.At(direction, -step);
    std::vector<Difference> differences;
    for (size_t probe = 0; probe < ahead.size(); ++probe) {
      const double magnitude = probes_.magnitude(probe) + std::abs(ahead[probe]) + step;
      differences.push_back(
          {(ahead[probe] - behind[probe]) / (2 * step), kRounding * magnitude / step});
    }
    return differences;
  }

  double ErrorOf(double analytic, const Difference& numeric) const {
    const double scale =
        std::max({std::abs(analytic), std::abs(numeric.slope), numeric.noise / options_.tolerance});
    const double error = std::abs(analytic - numeric.slope) / scale;
    return std::isfinite(error) && std::isfinite(scale) ? error
                                                        : std::numeric_limits<double>::infinity();
  }

  // A shorter step is noisier, so it is taken only if it shows that the longer one was off.
  Difference Refine(const Direction& direction, double step, size_t probe, Difference difference) {
    for (int i = 0; i < kMostRefinements; ++i) {
      const Difference shorter = Differences(direction, step /= kStepRatio)[probe];
      if (std::abs(shorter.slope - difference.slope) <= shorter.noise) break;
      difference = shorter;
    }
    return difference;
  }

  // The worst over the probes and both modes.
  GradientComparison Compare(const Direction& direction, double scale) {
    const std::vector<Probes::Slopes> slopes = probes_.Along(direction);
    const std::vector<Difference> differences = Differences(direction, kFirstStep * scale);
    GradientComparison worst = {.wrt = direction.size() == 1
                                           ? copy_.varied[direction.begin()->first].name
                                           : Text(direction.size(), " values"),
                                .error = -1};
    for (size_t probe = 0; probe < probes_.size(); ++probe) {
      std::optional<Difference> refined;
      for (const auto& [mode, analytic] : {std::pair("reverse", slopes[probe].reverse),
                                           std::pair("forward", slopes[probe].forward)}) {
        Difference numeric = differences[probe];
        if (ErrorOf(analytic, numeric) > options_.tolerance) {
          if (!refined) refined = Refine(direction, kFirstStep * scale, probe, numeric);
          numeric = *refined;
        }
        ++report_.comparisons;
        const double error = ErrorOf(analytic, numeric);
        if (error > worst.error) {
          worst = {mode + probes_.name(probe), worst.wrt, {}, analytic, numeric.slope, error};
        }
      }
      // A wrong first derivative makes the second ones wrong too, and is the one to report.
      if (worst.error > options_.tolerance) break;
    }
    return worst;
  }

  WideCopy& copy_;
  const GradientCheckOptions& options_;
  std::mt19937_64 random_;
  Probes probes_;
  size_t varied_ = 0;  // The one that is being checked alone.
  double done_ = 0;
  GradientReport report_;
};

}  // namespace
}  // namespace internal

std::string GradientReport::ToString() const {
  if (comparisons == 0) return "passed: there are no elements to vary";
  const std::string where =
      worst.index ? worst.wrt + (worst.index->empty() ? "" : pullback::ToString(*worst.index))
                  : "a random direction of " + worst.wrt;
  return absl::StrFormat(
      "%s: the worst of %d comparisons is at %s, where %s mode gives %.9g and finite differences "
      "%.9g (relative error %.2g)",
      passed ? "passed" : "FAILED", comparisons, where, worst.mode, worst.analytic, worst.numeric,
      worst.error);
}

absl::StatusOr<GradientReport> CheckGradients(const Graph& graph, const Values& outputs,
                                              Feeds inputs, const GradientCheckOptions& options) {
  using internal::Require;
  return internal::CatchErrors([&] {
    Require(options.order == 1 || options.order == 2, "the order must be 1 or 2, not ",
            options.order);
    Require(options.tolerance > 0 && options.directions > 0,
            "the tolerance and the number of directions must be positive");
    internal::WideCopy copy = internal::MakeWideCopy(graph, outputs, inputs, options.wrt);
    std::erase_if(copy.outputs, [](Value output) { return !IsFloat(output.dtype()); });
    Require(!copy.outputs.empty() && !copy.varied.empty(),
            "no float output depends on a value that can be varied");
    return internal::Checker(copy, graph.state().step(), options).Run();
  });
}

}  // namespace pullback
