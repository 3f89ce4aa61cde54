// Finds the rigid motion between two clouds of points by Gauss-Newton steps on SE(3).
#include <array>
#include <cstdio>
#include <iostream>

#include "pullback/pullback.h"

namespace pb = pullback;

int main() {
  pb::Graph graph;
  const pb::Value t = graph.Range(0, 6, 0.25, pb::kFloat64);
  const pb::Value helix = pb::Stack({Cos(t), Sin(t), 0.2 * t}, -1);
  const pb::Value motion = graph.Constant(pb::Tensor::Vector({1.0, -2.0, 0.5, 0.3, -0.6, 0.9}));
  const pb::Value seen = Se3Apply(Se3Exp(motion), helix);

  // Each step is a twist in the pose's own frame, and the residuals are linearized where it is 0.
  const auto improve = [&](const pb::Values& pose, const pb::Values&) {
    const pb::Value twist = graph.Full({6}, 0, pb::kFloat64);
    const pb::Value residuals =
        Flatten(Se3Apply(Se3Compose(pose[0], Se3Exp(twist)), helix) - seen, 0);
    const pb::Value j = Jacobian(residuals, twist);
    const pb::Value step = Solve(MatMul(j, j, {.transpose_a = true}), -MatMul(residuals, j));
    return pb::ScanResult{{Se3Compose(pose[0], Se3Exp(step))}};
  };
  const pb::Value identity = Se3Exp(ZerosLike(motion));
  const pb::Value found = Se3Log(pb::Scan({identity}, {}, improve, {.length = 6}).carries[0]);

  std::array<double, 6> twist = {};
  const auto program = Compile(graph, {found});
  const absl::Status status = program.ok() ? program->RunInto({}, {twist}) : program.status();
  if (!status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  std::printf("twist:");
  for (const double element : twist) std::printf(" %.6f", element);
  std::printf("\n");
}
