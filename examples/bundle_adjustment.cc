// Recovers cameras and points from noisy pixels. Ceres solves, and Pullback gives the Jacobians.
#include <ceres/problem.h>
#include <ceres/solver.h>

#include <array>
#include <cstdio>
#include <iostream>
#include <random>
#include <vector>

#include "pullback/ceres.h"
#include "reprojection.h"

namespace pb = pullback;

int main() {
  const auto cost = pb::CeresCost<2, 9, 3>::WithData<2>::Of(kReprojection);
  if (!cost.ok()) {
    std::cerr << cost.status() << '\n';
    return 1;
  }

  // Cameras on an arc, which all see a cloud of points with half a pixel of noise.
  std::mt19937 random(1);
  const auto noise = [&](double size) { return std::normal_distribution(0.0, size)(random); };
  std::vector<std::array<double, 9>> cameras(12);
  for (int i = 0; auto& camera : cameras) camera = {0, 0.15 * i++, 0, 0, 0, 8, 500, -0.1, 0.01};
  std::vector<std::array<double, 3>> points(500);
  for (auto& point : points) point = {noise(1), noise(1), noise(1)};

  ceres::Problem problem;
  for (auto& camera : cameras) {
    for (auto& point : points) {
      std::array<double, 2> pixel = {};
      Reprojection<>{noise(0.5), noise(0.5)}(camera.data(), point.data(), pixel.data());
      problem.AddResidualBlock(cost->New(pixel), nullptr, camera.data(), point.data());
    }
  }

  // The first camera anchors the scene. Everything else starts from a poor guess.
  problem.SetParameterBlockConstant(cameras[0].data());
  for (auto& camera : std::span(cameras).subspan(1)) {
    for (double& pose : std::span(camera).first(6)) pose += noise(0.05);
  }
  for (auto& point : points) {
    for (double& coordinate : point) coordinate += noise(0.2);
  }

  ceres::Solver::Options options;
  options.linear_solver_type = ceres::DENSE_SCHUR;
  options.num_threads = 2;
  ceres::Solver::Summary summary;
  ceres::Solve(options, &problem, &summary);
  const auto pixels = [&](double sum) { return std::sqrt(2 * sum / summary.num_residuals); };
  std::printf("error of %.1f pixels, and %.2f after %d steps\n", pixels(summary.initial_cost),
              pixels(summary.final_cost), summary.num_successful_steps);
  return summary.IsSolutionUsable() ? 0 : 1;
}
