// The adapters, with the real Ceres and Ipopt. They share a file since both are slow to compile.
#include <ceres/autodiff_cost_function.h>
#include <ceres/problem.h>
#include <ceres/solver.h>

#include <IpIpoptApplication.hpp>
#include <thread>

#include "pullback/ceres.h"
#include "pullback/ipopt.h"
#include "support/testing.h"

namespace {

namespace pb = pullback;
using pb::FailsWith;
using pb::Numbers;
using pb::Ok;
using pb::Value;
using testing::DoubleNear;
using testing::Pointwise;

// The residuals and then the Jacobians of the blocks in `wanted`, or nothing if it fails.
Numbers Evaluate(const ceres::CostFunction& cost, const std::vector<Numbers>& blocks,
                 const std::vector<int>& wanted) {
  const size_t rows = cost.num_residuals();
  size_t size = rows;
  for (const int block : wanted) size += rows * blocks[block].size();
  Numbers results(size);
  std::vector<const double*> parameters;
  for (const Numbers& block : blocks) parameters.push_back(block.data());
  std::vector<double*> jacobians(blocks.size());
  for (double* next = &results[0] + rows; const int block : wanted) {
    jacobians[block] = std::exchange(next, next + rows * blocks[block].size());
  }
  const bool ok =
      cost.Evaluate(parameters.data(), results.data(), wanted.empty() ? nullptr : jacobians.data());
  return ok ? results : Numbers();
}

using Cost = std::unique_ptr<ceres::CostFunction>;

struct Rotations {
  template <class T>
  bool operator()(const T* angle_axis, const T* point, T* residuals) const {
    T matrix[9];
    T quaternion[4];
    ceres::AngleAxisRotatePoint(angle_axis, point, residuals);
    ceres::AngleAxisToRotationMatrix(angle_axis, matrix);
    ceres::RotationMatrixToQuaternion(matrix, residuals + 3);
    ceres::RotationMatrixToAngleAxis(matrix, residuals + 7);
    ceres::AngleAxisToQuaternion(angle_axis, quaternion);
    ceres::QuaternionToAngleAxis(quaternion, residuals + 10);
    ceres::QuaternionRotatePoint(quaternion, point, residuals + 13);
    const T fixed[] = {T(0.1), T(0.2), T(0.3)};
    ceres::AngleAxisRotatePoint(fixed, point, residuals + 16);
    residuals[18] += ceres::sqrt(ceres::abs(point[0])) * ceres::pow(point[1], 2);
    return true;
  }
};

TEST(Ceres, AgreesWithJetsOnItsRotationsForAnyChoiceOfJacobians) {
  const Cost ours(Ok(pb::CeresCost<19, 3, 3>::Of(Rotations())).New());
  const ceres::AutoDiffCostFunction<Rotations, 19, 3, 3> jets(new Rotations);
  for (const Numbers& angle_axis :
       {Numbers{0, 0, 0}, {0.004, 0.003, -0.002}, {0.3, -0.2, 0.5}, {0.4, -2.9, 0.3}, {2, 2, 2}}) {
    for (const std::vector<int>& wanted : {std::vector<int>(), {0}, {1}, {0, 1}}) {
      const std::vector<Numbers> blocks = {angle_axis, {1, 2, 3}};
      EXPECT_THAT(Evaluate(*ours, blocks, wanted),
                  Pointwise(DoubleNear(1e-12), Evaluate(jets, blocks, wanted)));
    }
  }
}

TEST(Ceres, SharesOneCompileAmongBlocksAndThreads) {
  const auto cost = Ok(pb::CeresCost<1, 1, 2>::WithData<2>::Of(
      [](auto a, auto /*unused*/, auto data, auto residual) {
        residual[0] = data[0] * a[0] * a[0] - data[1];
        return true;
      }));
  std::vector<std::jthread> threads;
  for (const double k : {1, 2, 3, 4}) {
    threads.emplace_back([k, block = Cost(cost.New({k, 1}))] {
      for (int i = 0; i < 500; ++i) {
        const double a = i;
        ASSERT_EQ(Evaluate(*block, {{a}, {0, 0}}, {0, 1}),
                  Numbers({k * a * a - 1, 2 * k * a, 0, 0}));
      }
    });
  }
}

TEST(Ceres, FailsWhereTheFunctorSaysSo) {
  const Cost cost(Ok(pb::CeresCost<1, 1>::Of([](auto depth, auto residual) {
                    residual[0] = 1 / depth[0];
                    return depth[0] > 0;
                  })).New());
  EXPECT_EQ(Evaluate(*cost, {{2}}, {0}), Numbers({0.5, -0.25}));
  EXPECT_EQ(Evaluate(*cost, {{2}}, {}), Numbers({0.5}));
  EXPECT_EQ(Evaluate(*cost, {{-2}}, {0}), Numbers());
  EXPECT_EQ(Evaluate(*cost, {{-2}}, {}), Numbers());
  EXPECT_THAT((pb::CeresCost<1, 1>::Of([](auto, auto) { return false; })),
              FailsWith("returns false"));
}

using Problem = Ipopt::SmartPtr<pb::IpoptProblem>;

Ipopt::ApplicationReturnStatus Solve(const Problem& problem, int most_iterations = 100) {
  const Ipopt::SmartPtr<Ipopt::IpoptApplication> solver = IpoptApplicationFactory();
  solver->Options()->SetIntegerValue("print_level", 0);
  solver->Options()->SetIntegerValue("max_iter", most_iterations);
  solver->Initialize();
  return solver->OptimizeTNLP(problem);
}

Numbers Of(const Eigen::VectorXd& vector) { return {vector.begin(), vector.end()}; }

// Hock and Schittkowski's problem 71, with its published solution.
TEST(Ipopt, SolvesWithBoundsEqualitiesAndInequalities) {
  const Problem problem = Ok(pb::IpoptProblem::Of({4}, [](pb::Graph&, Value x) {
    return pb::NonlinearProgram{x[0] * x[3] * Sum(x[{0, 3}]) + x[2],
                                {{Prod(x), 25, pb::kInf}, {Sum(Square(x)) - 40}}};
  }));
  problem->variables.values << 1, 5, 5, 1;
  problem->variables.lower.fill(1);
  problem->variables.upper.fill(5);
  EXPECT_EQ(Solve(problem, 10), Ipopt::Solve_Succeeded);
  EXPECT_THAT(Of(problem->variables.values),
              Pointwise(DoubleNear(1e-6), {1.0, 4.7429996, 3.8211500, 1.3794083}));
  EXPECT_THAT(Of(problem->constraints.values), Pointwise(DoubleNear(1e-6), {25, 0}));
  EXPECT_NEAR(problem->cost, 17.014017, 1e-6);
}

TEST(Ipopt, GivesTheLowerTriangleOfTheLagrangiansSparseHessian) {
  const Problem problem = Ok(pb::IpoptProblem::Of({3}, [](pb::Graph&, Value x) {
    return pb::NonlinearProgram{Pow(x[0], 3), {{x[{1, 3}] * x[{0, 2}]}}};
  }));
  Ipopt::TNLP& nlp = *problem;
  const Numbers x = {2, 3, 4};
  const Numbers multipliers = {5, 7};
  std::vector<int> rows(3);
  std::vector<int> columns(3);
  Numbers values(3);
  int n = 0, m = 0, in_jacobian = 0, in_hessian = 0;
  Ipopt::TNLP::IndexStyleEnum style = {};
  ASSERT_TRUE(nlp.get_nlp_info(n, m, in_jacobian, in_hessian, style));
  ASSERT_EQ(std::tuple(n, m, in_jacobian, in_hessian), std::tuple(3, 2, 4, 3));
  nlp.eval_h(n, nullptr, false, 0, m, nullptr, false, 3, rows.data(), columns.data(), nullptr);
  nlp.eval_h(n, x.data(), true, 0.5, m, multipliers.data(), true, 3, nullptr, nullptr,
             values.data());
  EXPECT_EQ(rows, std::vector({0, 1, 2}));
  EXPECT_EQ(columns, std::vector({0, 0, 1}));
  EXPECT_EQ(values, Numbers({6, 5, 7}));
}

TEST(Ipopt, SolvesAgainWithNewDataAndNeedsNoConstraints) {
  const Problem problem = Ok(pb::IpoptProblem::Of({1, 2}, [](pb::Graph& graph, Value x) {
    return pb::NonlinearProgram{Sum(Square(x - graph.Variable("target", Numbers{0, 0})))};
  }));
  for (const Numbers& target : {Numbers{1, 2}, {-3, 4}}) {
    Ok(problem->state().Set("target", target));
    EXPECT_EQ(Solve(problem, 1), Ipopt::Solve_Succeeded);
    EXPECT_THAT(Of(problem->variables.values), Pointwise(DoubleNear(1e-9), target));
  }
}

TEST(Ipopt, SolvesALinearProgram) {
  const Problem problem = Ok(pb::IpoptProblem::Of({2}, [](pb::Graph&, Value x) {
    return pb::NonlinearProgram{x[0] + 2 * x[1], {{x, 0, pb::kInf}, {Sum(x), 1, 1}}};
  }));
  EXPECT_EQ(Solve(problem), Ipopt::Solve_Succeeded);
  EXPECT_THAT(Of(problem->variables.values), Pointwise(DoubleNear(1e-6), {1, 0}));
}

TEST(Ipopt, SaysWhatWentWrong) {
  EXPECT_THAT(pb::IpoptProblem::Of({2}, [](pb::Graph&, Value x) { return pb::NonlinearProgram{x}; })
                  .status(),
              FailsWith("scalar"));
  EXPECT_THAT(
      pb::IpoptProblem::Of({"n"}, [](pb::Graph&, Value x) { return pb::NonlinearProgram{Sum(x)}; })
          .status(),
      FailsWith("fixed sizes"));
  const Problem problem = Ok(pb::IpoptProblem::Of({}, [](pb::Graph&, Value x) {
    return pb::NonlinearProgram{Square(Check(x, x > 0, "not positive"))};
  }));
  EXPECT_NE(Solve(problem), Ipopt::Solve_Succeeded);
  EXPECT_THAT(problem->status(), FailsWith("not positive"));
  problem->variables.lower.resize(2);
  EXPECT_NE(Solve(problem), Ipopt::Solve_Succeeded);
  EXPECT_THAT(problem->status(), FailsWith("resized"));
}

#include "docs/solvers.inc.declarations"

absl::Status Page() {
#include "docs/solvers.inc"
  EXPECT_THAT(position, Pointwise(DoubleNear(1e-6), {3, 4}));
  EXPECT_THAT(Of(solution), Pointwise(DoubleNear(1e-6), {1.5, -0.5}));
  return absl::OkStatus();
}

TEST(Docs, TheirSolversSolve) { EXPECT_EQ(Page(), absl::OkStatus()); }

}  // namespace
