// What is written out as arithmetic when it is small, against the kernels that do it otherwise.
#include "support/emitting.h"

namespace pullback {
namespace {

class SmallKernels : public EmitterTest, public testing::WithParamInterface<int64_t> {
 protected:
  // The first is regular. The rest are singular in a way that rounding cannot hide, or have one
  // element that is not finite, in each position.
  Value Matrices(double diagonal) {
    const int64_t n = GetParam();
    Numbers regular = RandomTensor({n, n}, n, kFloat64).ToDoubles();
    for (int64_t i = 0; i < n; ++i) regular[i * n + i] += diagonal;
    Numbers all = regular;
    const auto add = [&](double value, int64_t first, int64_t step = 0) {
      Numbers matrix = regular;
      for (int64_t i = 0; i < n; ++i) matrix[first + i * step] = value;
      all.insert(all.end(), matrix.begin(), matrix.end());
    };
    for (int64_t i = 0; i < n; ++i) {
      add(0, i * n, 1);
      add(0, i, n);
    }
    for (int64_t at = 0; at < n * n; ++at) {
      for (const double value : {kNan, kInf, -kInf}) add(value, at);
    }
    return Data({std::ssize(all) / n / n, n, n}, all, kFloat64);
  }

  void ExpectLikeTheKernels(Value matrices, const std::function<Values(Value)>& factorize) {
    for (const Value a : {matrices, Cast(Narrow(matrices, 0, 0, 3), kFloat32)}) {
      const Values outputs = factorize(a);
      const std::vector<Tensor> expected = Compute(graph, outputs, {}, {.machine_code = false});
      for (const std::string& set : EmittingSets()) {
        EXPECT_TRUE(AllNear(Compute(graph, outputs, {}, {.instruction_set = set}), expected,
                            a.dtype() == kFloat32 ? 1e-6 : 1e-10))
            << set;
      }
    }
  }
};

TEST_P(SmallKernels, Cholesky) {
  ExpectLikeTheKernels(Matrices(9), [](Value a) { return Values{Cholesky(a), Cholesky(-a)}; });
}

TEST_P(SmallKernels, Solves) {
  ExpectLikeTheKernels(Matrices(0), [&](Value a) {
    const Value b = Data(RandomTensor({GetParam(), 2}, 1, a.dtype()));
    return Values{Solve(a, b), TriangularSolve(a, b), TriangularSolve(a, b, {.lower = false})};
  });
}

TEST_P(SmallKernels, Determinants) {
  ExpectLikeTheKernels(Matrices(0), [](Value a) {
    const auto [sign, log] = LogDeterminant(a);
    return Values{Determinant(a), sign, log};
  });
}

TEST_P(SmallKernels, RunningSumsAndProducts) {
  ExpectLikeTheKernels(Matrices(0), [](Value a) {
    const Value rows = Concat({a, a}, -1);
    return Values{CumSum(rows), CumProd(rows, {.exclusive = true, .reverse = true})};
  });
}

INSTANTIATE_TEST_SUITE_P(Sides, SmallKernels, testing::Values(1, 2, 3, 4, 8, 9));

}  // namespace
}  // namespace pullback
