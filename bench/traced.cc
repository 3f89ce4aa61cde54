// The quadrotor of control.cc as Eigen code, through CompileJacobians.
#include <chrono>

#include "problem.h"
#include "pullback/eigen.h"
#include "pullback/real.h"

namespace pullback::bench {
namespace {

template <class T>
using QuadrotorState = Eigen::Vector<T, 13>;

template <class T>
QuadrotorState<T> Rates(const QuadrotorState<T>& x, const Eigen::Vector4<T>& u) {
  constexpr double kMass = 0.9, kArm = 0.17, kYaw = 0.016, kDrag = 0.1, kGravity = 9.81;
  const Eigen::Vector3d inertia(0.007, 0.008, 0.012);
  const Eigen::Quaternion<T> attitude(x[3], x[4], x[5], x[6]);
  const Eigen::Vector3<T> velocity = x.template segment<3>(7);
  const Eigen::Vector3<T> spin = x.template tail<3>();
  const Eigen::Vector3<T> torque(kArm * (u[1] - u[3]), kArm * (u[2] - u[0]),
                                 kYaw * (u[0] - u[1] + u[2] - u[3]));
  QuadrotorState<T> rates;
  rates << velocity, -0.5 * attitude.vec().dot(spin),
      0.5 * (attitude.w() * spin + attitude.vec().cross(spin)),
      attitude.toRotationMatrix().col(2) * (u.sum() / kMass) - kDrag * velocity -
          kGravity * Eigen::Vector3d::UnitZ(),
      (torque - spin.cross(inertia.cwiseProduct(spin))).cwiseQuotient(inertia);
  return rates;
}

template <class T>
QuadrotorState<T> Step(const QuadrotorState<T>& x, const Eigen::Vector4<T>& u) {
  constexpr double kDt = 0.02;
  const QuadrotorState<T> k1 = Rates<T>(x, u);
  const QuadrotorState<T> k2 = Rates<T>(x + kDt / 2 * k1, u);
  const QuadrotorState<T> k3 = Rates<T>(x + kDt / 2 * k2, u);
  const QuadrotorState<T> k4 = Rates<T>(x + kDt * k3, u);
  return x + kDt / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
}

// With the inputs and the checksums of control/quadrotor.
absl::Status Quadrotor(benchmark::State& state, const Settings& settings) {
  Problem problem;
  const Value z = problem.Input("z", {17});
  const Eigen::Vector<double, 17> drawn(problem.Draw()[0].values<double>().data());
  const QuadrotorState<double> x = drawn.head<13>();
  const Eigen::Vector4d u = drawn.tail<4>();

  const auto start = std::chrono::steady_clock::now();
  const auto step = CompileJacobians<QuadrotorState<double>, Eigen::Vector4d>(
      Step<Real>, {.compile = settings.compile});
  if (!step.ok()) return step.status();
  const auto [next, by_x, by_u] = (*step)(x, u);
  state.counters["first_ms"] =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  while (state.KeepRunning()) benchmark::DoNotOptimize((*step)(x, u));

  Eigen::Matrix<double, 13, 17> jacobian;
  jacobian << by_x, by_u;
  problem.CountChecksums(state, {z, z}, {Tensor(ViewOf(next)), Tensor(ViewOf(jacobian))});
  return absl::OkStatus();
}

}  // namespace

void RegisterTraced(const Settings& settings) {
  Register("traced/quadrotor", [&](benchmark::State& state) { return Quadrotor(state, settings); });
}

}  // namespace pullback::bench
