#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

#include "pullback/pullback.h"

namespace pullback {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using Numbers = std::vector<double>;

// An error ends the test with its message.
inline void Ok(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T Ok(absl::StatusOr<T> result) {
  Ok(result.status());
  return *std::move(result);
}

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P(FailsWith, text, "") {
  const absl::Status& status = StatusOf(arg);
  *result_listener << "whose status is " << status;
  return !status.ok() && std::string(status.message()).find(text) != std::string::npos;
}

// Each element is within `tolerance`, relative above 1. NaN matches NaN, and infinities themselves.
testing::AssertionResult Near(const Numbers& actual, const Numbers& expected,
                              double tolerance = 1e-6);
inline testing::AssertionResult Near(const Tensor& actual, const Numbers& expected,
                                     double tolerance = 1e-6) {
  return Near(actual.ToDoubles(), expected, tolerance);
}
testing::AssertionResult SameBits(const std::vector<Tensor>& a, const std::vector<Tensor>& b);

Tensor MakeTensor(const Extents& shape, const Numbers& values, DType dtype = kFloat32);
Tensor RandomTensor(const Extents& shape, uint64_t seed, DType dtype = kFloat32, double low = -1,
                    double high = 1);

// In row-major order.
Numbers Densified(const SparsityPattern& pattern, const Tensor& values);

std::vector<Tensor> Compute(const Graph& graph, const Values& outputs, Feeds inputs = {},
                            const CompileOptions& options = {});
// By the node-by-node evaluator. It does not advance the step.
std::vector<Tensor> ComputePlainly(const Graph& graph, const Values& outputs, Feeds inputs = {},
                                   bool training = false);

// A graph whose data the compiler cannot fold, for tests that look at values.
class GraphTest : public testing::Test {
 protected:
  Value Data(const Extents& shape, const Numbers& values, DType dtype = kFloat32) {
    return Data(MakeTensor(shape, values, dtype));
  }
  Value Data(const Tensor& tensor) {
    return graph.Variable("data" + std::to_string(count_++), tensor);
  }
  Value Vector(const Numbers& values, DType dtype = kFloat32) {
    return Data({std::ssize(values)}, values, dtype);
  }
  Value Scalar(double value, DType dtype = kFloat32) { return Data({}, {value}, dtype); }

  // Holds fused and unfused, on every instruction set, and in the plain evaluator.
  testing::AssertionResult Gives(Value value, const Numbers& expected, double tolerance = 1e-6);
  absl::Status RunStatus(Value value, const CompileOptions& options = {});

  Graph graph;

 private:
  int count_ = 0;
};

// A folder that is removed at the end of the scope.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  std::filesystem::path Write(const std::string& name, const std::string& contents) const;

 private:
  std::filesystem::path path_;
};

std::string ReadWholeFile(const std::filesystem::path& path);

}  // namespace pullback
