// Minimizes the Rosenbrock function by Newton's method, with the exact Hessian.
#include <Eigen/Cholesky>
#include <cstdio>
#include <iostream>

#include "pullback/eigen.h"
#include "pullback/pullback.h"

namespace pb = pullback;

int main() {
  pb::Graph graph;
  const pb::Value x = graph.Input("x", pb::kFloat64, {4});
  const pb::Value head = Slice(x, {.stop = -1});
  const pb::Value y = Sum(100 * Square(Slice(x, {.start = 1}) - Square(head)) + Square(1 - head));
  const auto derivatives = Compile(graph, {Grad(y, x), Hessian(y, x)});

  Eigen::Vector4d point(2, 2, 2, 2);
  Eigen::Vector4d gradient = Eigen::Vector4d::Ones();
  Eigen::Matrix4d hessian;
  absl::Status status = derivatives.status();
  int steps = 0;
  for (; status.ok() && steps < 100 && gradient.norm() > 1e-10; ++steps) {
    status =
        derivatives->RunInto({{x, pb::ViewOf(point)}}, {pb::ViewOf(gradient), pb::ViewOf(hessian)});
    point -= hessian.ldlt().solve(gradient);
  }
  if (!status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  std::printf("minimum at %f %f %f %f after %d steps\n", point[0], point[1], point[2], point[3],
              steps);
}
