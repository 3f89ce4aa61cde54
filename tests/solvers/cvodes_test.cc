#include <cvodes/cvodes.h>
#include <gtest/gtest.h>
#include <nvector/nvector_serial.h>
#include <pullback/ops/equations.h>
#include <pullback/pullback.h>
#include <sunlinsol/sunlinsol_dense.h>
#include <sunmatrix/sunmatrix_dense.h>

#include <span>

namespace pullback {
namespace {

const std::vector<double> kRates = {0.04, 1e4, 3e7};
const std::vector<double> kTimes = {0, 0.4, 40, 4e3, 4e5, 4e7};

// Robertson's reactions, and their linear part for the sensitivities.
std::array<double, 3> Flows(double decay, double catalysis, double pairing) {
  return {catalysis - decay, decay - catalysis - pairing, pairing};
}

// For each time after the first: y, and its derivative by the logarithm of each rate.
std::vector<double> RobertsonByCvodes() {
  SUNContext context = nullptr;
  SUNContext_Create({}, &context);
  N_Vector state = N_VNew_Serial(3, context);
  N_VConst(0, state);
  NV_Ith_S(state, 0) = 1;
  N_Vector* sensitivities = N_VCloneVectorArray(3, state);
  for (int i = 0; i < 3; ++i) N_VConst(0, sensitivities[i]);
  const auto slope = [](double, N_Vector at, N_Vector out, void*) {
    const double* y = NV_DATA_S(at);
    std::ranges::copy(Flows(kRates[0] * y[0], kRates[1] * y[1] * y[2], kRates[2] * y[1] * y[1]),
                      NV_DATA_S(out));
    return 0;
  };
  const auto linearized = [](int, double, N_Vector at, N_Vector, int rate, N_Vector along,
                             N_Vector out, void*, N_Vector, N_Vector) {
    const double* y = NV_DATA_S(at);
    const double* s = NV_DATA_S(along);
    std::ranges::copy(Flows(kRates[0] * (s[0] + (rate == 0 ? y[0] : 0)),
                            kRates[1] * (s[1] * y[2] + y[1] * s[2] + (rate == 1 ? y[1] * y[2] : 0)),
                            kRates[2] * y[1] * (2 * s[1] + (rate == 2 ? y[1] : 0))),
                      NV_DATA_S(out));
    return 0;
  };
  void* solver = CVodeCreate(CV_BDF, context);
  SUNMatrix matrix = SUNDenseMatrix(3, 3, context);
  SUNLinearSolver linear = SUNLinSol_Dense(state, matrix, context);
  for (const int flag :
       {CVodeInit(solver, slope, 0, state), CVodeSStolerances(solver, 1e-11, 1e-18),
        CVodeSetLinearSolver(solver, linear, matrix), CVodeSetMaxNumSteps(solver, 100'000),
        CVodeSensInit1(solver, 3, CV_STAGGERED, linearized, sensitivities),
        CVodeSensEEtolerances(solver), CVodeSetSensErrCon(solver, SUNTRUE)}) {
    EXPECT_EQ(flag, CV_SUCCESS);
  }
  std::vector<double> all;
  for (double time : std::span(kTimes).subspan(1)) {
    EXPECT_EQ(CVode(solver, time, state, &time, CV_NORMAL), CV_SUCCESS);
    CVodeGetSens(solver, &time, sensitivities);
    for (N_Vector part : {state, sensitivities[0], sensitivities[1], sensitivities[2]}) {
      all.insert(all.end(), NV_DATA_S(part), NV_DATA_S(part) + 3);
    }
  }
  CVodeFree(&solver);
  SUNLinSolFree(linear);
  SUNMatDestroy(matrix);
  N_VDestroyVectorArray(sensitivities, 3);
  N_VDestroy(state);
  SUNContext_Free(&context);
  return all;
}

TEST(StiffOdes, RobertsonsProblemAndItsSensitivitiesAgreeWithCvodes) {
  Graph graph;
  const Value k = graph.Variable("rates", Tensor(TensorView(kRates)));
  const auto slope = [&](Value, Value y) {
    const Value net = k[0] * y[0] - k[1] * y[1] * y[2];
    const Value pairing = k[2] * Square(y[1]);
    return Stack({-net, net - pairing, pairing});
  };
  const Value y =
      Odeint(slope, graph.Constant(Tensor::Vector({1.0, 0.0, 0.0})), graph.Constant(kTimes),
             {.method = OdeMethod::kRosenbrock, .absolute_tolerance = 1e-15})[{.start = 1}];
  const std::vector<double> expected = RobertsonByCvodes();
  for (const JacobianMode mode : {JacobianMode::kForward, JacobianMode::kReverse}) {
    const Value all = Concat({Unsqueeze(y, 1), MatrixTranspose(Jacobian(y, k, mode) * k)}, 1);
    const std::vector<double> actual = Compile(graph, {all}).value().Run().value()[0].ToDoubles();
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i] / expected[i], 1, 1e-7) << i;
  }
}

}  // namespace
}  // namespace pullback
