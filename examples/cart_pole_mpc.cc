// A model-predictive controller swings up a cart-pole. Ipopt plans two seconds ahead at each step,
// with Pullback's sparse derivatives of the same C++ that simulates the plant.
#include <IpIpoptApplication.hpp>
#include <cstdio>
#include <iostream>

#include "pullback/ipopt.h"
#include "pullback/real.h"

namespace pb = pullback;

constexpr int kKnots = 41;  // Each is a state and then a force.
constexpr double kStep = 0.05, kMostForce = 15;

// The state is the cart's position, the pole's angle from upright, and their rates.
template <class T>
Eigen::Vector4<T> Rates(const Eigen::Vector4<T>& x, const T& force) {
  constexpr double kCart = 1, kPole = 0.3, kLength = 0.5, kGravity = 9.81;
  const T coupling = kPole * kLength * cos(x[1]);
  Eigen::Matrix2<T> mass;
  mass << kCart + kPole, coupling, coupling, kPole * kLength * kLength;
  const Eigen::Vector2<T> forces(force + kPole * kLength * sin(x[1]) * x[3] * x[3],
                                 kPole * kLength * kGravity * sin(x[1]));
  Eigen::Vector4<T> rates;
  rates << x[2], x[3], mass.llt().solve(forces);
  return rates;
}

template <class T>
Eigen::Vector4<T> Step(const Eigen::Vector4<T>& x, const T& force) {
  const Eigen::Vector4<T> k1 = Rates<T>(x, force);
  const Eigen::Vector4<T> k2 = Rates<T>(x + kStep / 2 * k1, force);
  const Eigen::Vector4<T> k3 = Rates<T>(x + kStep / 2 * k2, force);
  const Eigen::Vector4<T> k4 = Rates<T>(x + kStep * k3, force);
  return x + kStep / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
}

// Multiple shooting: each knot must lead to the state of the next.
pb::NonlinearProgram Plan(pb::Graph& graph, pb::Value knots) {
  const pb::Value reached = Vmap(knots[{.stop = -1}], [&](pb::Value knot) {
    const auto z = pb::ElementsOf<5>(knot);
    return ValueOf(graph, Step<pb::Real>(z.head<4>(), z[4]));
  });
  const pb::Value weights = graph.Constant(std::vector{2.0, 10.0, 0.1, 0.1, 0.01});
  return {.cost = Sum(weights * Square(knots)),
          .constraints = {{reached - knots[{.start = 1}][{.stop = 4, .axis = 1}]}}};
}

int main() {
  const auto compiled = pb::IpoptProblem::Of({kKnots, 5}, Plan);
  if (!compiled.ok()) {
    std::cerr << compiled.status() << '\n';
    return 1;
  }
  pb::IpoptProblem& problem = **compiled;
  auto plan = problem.variables.values.reshaped(5, kKnots);
  auto lower = problem.variables.lower.reshaped(5, kKnots);
  auto upper = problem.variables.upper.reshaped(5, kKnots);
  upper.row(4).fill(kMostForce);
  lower.row(4).fill(-kMostForce);

  const Ipopt::SmartPtr<Ipopt::IpoptApplication> solver = IpoptApplicationFactory();
  solver->Options()->SetIntegerValue("print_level", 0);
  solver->Options()->SetStringValue("sb", "yes");  // No banner.
  solver->Options()->SetStringValue("mu_strategy", "adaptive");
  solver->Initialize();

  Eigen::Vector4d x(0, std::numbers::pi, 0, 0);
  plan.row(1).setLinSpaced(x[1], 0);
  for (int step = 0; step < 100; ++step) {
    lower.col(0).head<4>() = upper.col(0).head<4>() = x;
    if (const auto result = solver->OptimizeTNLP(*compiled); result != Ipopt::Solve_Succeeded) {
      std::cerr << "Ipopt returns " << result << " at step " << step << ": " << problem.status()
                << '\n';
      return 1;
    }
    x = Step(x, plan(4, 0));
    // The next solve starts from this plan, one step on.
    plan.leftCols(kKnots - 1) = plan.rightCols(kKnots - 1).eval();
  }
  std::printf("after 5 s the pole is %.3f rad from upright, and the cart %.2f m from the middle\n",
              std::abs(x[1]), std::abs(x[0]));
}
