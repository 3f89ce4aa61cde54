// CostFunction::Evaluate with all Jacobians, by Pullback and by Ceres's own Jets, in turns. It
// prints the table of docs/performance.md, and fails if the two disagree.
#include <ceres/autodiff_cost_function.h>

#include <chrono>
#include <cstdio>
#include <memory>
#include <random>

#include "pullback/ceres.h"
#include "reprojection.h"

namespace {

namespace pb = pullback;
using Clock = std::chrono::steady_clock;

constexpr int kBlockCount = 2000;

// An edge of a pose graph. The data are the measured translation and quaternion, and two weights.
constexpr auto kRelativePose = []<class T, class D>(const T* from, const T* from_rotation,
                                                    const T* to, const T* to_rotation,
                                                    const D* data, T* residuals) {
  using Vector = Eigen::Map<const Eigen::Vector3<T>>;
  using Rotation = Eigen::Map<const Eigen::Quaternion<T>>;
  const Eigen::Quaternion<T> back = Rotation(from_rotation).conjugate();
  const Eigen::Quaternion<T> turn = Eigen::Quaternion<D>(data + 3).template cast<T>() *
                                    (back * Rotation(to_rotation)).conjugate();
  Eigen::Vector<T, 6>::Map(residuals)
      << data[7] * (back * (Vector(to) - Vector(from)) - Eigen::Vector3<D>(data)),
      data[8] * turn.vec();
  return true;
};

// A point of a peak's fit. So small a function leaves little to gain.
constexpr auto kPeak = []<class T, class D>(const T* peak, const D* sample, T* residual) {
  const T z = (sample[0] - peak[1]) / peak[2];
  residual[0] = peak[0] * exp(-0.5 * z * z) + peak[3] - sample[1];
  return true;
};

// Jets get their data as doubles.
constexpr auto kReprojectionOfJets = []<class T>(const T* camera, const T* point,
                                                 const double* pixel, T* residuals) {
  return Reprojection<>{pixel[0], pixel[1]}(camera, point, residuals);
};

template <auto kFunctor, int kData>
struct WithOwnData {
  template <typename... Pointers>
  bool operator()(Pointers... pointers) const {
    const std::tuple all(pointers...);
    return [&]<size_t... kI>(std::index_sequence<kI...>) {
      return kFunctor(std::get<kI>(all)..., data.data(), std::get<sizeof...(kI)>(all));
    }(std::make_index_sequence<sizeof...(Pointers) - 1>());
  }

  std::array<double, kData> data;
};

// Residual blocks of one kind, each with its own parameters, residuals and Jacobians.
class Blocks {
 public:
  void Add(ceres::CostFunction* cost) { costs_.emplace_back(cost); }

  // Nanoseconds for each block.
  double Time(const std::vector<double>& parameters) {
    constexpr int kSweeps = 200;
    const std::vector<int32_t> sizes = costs_[0]->parameter_block_sizes();
    const int64_t rows = costs_[0]->num_residuals();
    results_.resize(rows * (kBlockCount + parameters.size()));
    std::vector<const double*> given;
    std::vector<double*> jacobians;
    for (int64_t offset = 0; offset < std::ssize(parameters);
         offset += sizes[(given.size() - 1) % sizes.size()]) {
      given.push_back(&parameters[offset]);
      jacobians.push_back(&results_[rows * (kBlockCount + offset)]);
    }
    const Clock::time_point start = Clock::now();
    for (int sweep = 0; sweep < kSweeps; ++sweep) {
      for (size_t i = 0; i < costs_.size(); ++i) {
        costs_[i]->Evaluate(&given[i * sizes.size()], &results_[i * rows],
                            &jacobians[i * sizes.size()]);
      }
    }
    return std::chrono::duration<double, std::nano>(Clock::now() - start).count() /
           (kSweeps * kBlockCount);
  }

  auto results() const { return Eigen::ArrayXd::Map(results_.data(), std::ssize(results_)); }

 private:
  std::vector<std::unique_ptr<ceres::CostFunction>> costs_;
  std::vector<double> results_;
};

template <auto kFunctor, int kData, int kResiduals, int... kSizes>
bool Compare(const char* name, const auto& traced) {
  const Clock::time_point start = Clock::now();
  const auto cost =
      pb::CeresCost<kResiduals, kSizes...>::template WithData<kData>::Of(traced).value();
  const std::chrono::duration<double, std::milli> compiling = Clock::now() - start;

  std::mt19937 random(1);
  const auto draw = [&] { return std::uniform_real_distribution(0.5, 1.0)(random); };
  Blocks ours;
  Blocks jets;
  for (int i = 0; i < kBlockCount; ++i) {
    using Functor = WithOwnData<kFunctor, kData>;
    Functor functor;
    std::ranges::generate(functor.data, draw);
    ours.Add(cost.New(functor.data));
    jets.Add(new ceres::AutoDiffCostFunction<Functor, kResiduals, kSizes...>(new Functor(functor)));
  }
  std::vector<double> parameters(size_t{kBlockCount} * (kSizes + ...));
  std::ranges::generate(parameters, draw);

  std::array<double, 5> our_times;
  std::array<double, 5> their_times;
  for (size_t window = 0; window < our_times.size(); ++window) {
    their_times[window] = jets.Time(parameters);
    our_times[window] = ours.Time(parameters);
  }
  std::ranges::sort(our_times);
  std::ranges::sort(their_times);
  std::printf("| `%s` | %.1f | %.1f | %.2f | %.1f |\n", name, our_times[2], their_times[2],
              their_times[2] / our_times[2], compiling.count());
  const bool agree =
      ((ours.results() - jets.results()).abs() <= 1e-9 * jets.results().abs().max(1)).all();
  if (!agree) std::fprintf(stderr, "%s: the results differ\n", name);
  return agree;
}

}  // namespace

int main() {
  std::printf(
      "\n| Functor | Pullback, ns | Jets, ns | Ratio | Compiling, ms |\n|---|---|---|---|---|\n");
  const bool agree = Compare<kReprojectionOfJets, 2, 2, 9, 3>("reprojection", kReprojection) &&
                     Compare<kRelativePose, 9, 6, 3, 4, 3, 4>("relative_pose", kRelativePose) &&
                     Compare<kPeak, 2, 1, 4>("peak", kPeak);
  return agree ? 0 : 1;
}
