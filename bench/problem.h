#pragma once

#include <map>
#include <string>
#include <vector>

#include "suites.h"

namespace pullback::bench {

// A float64 graph whose inputs come from the formula of peers/problem.py, so that the peers can
// compute the same results.
class Problem {
 public:
  Value Input(const std::string& name, const Extents& shape, double low = -1, double high = 1);
  // Of int32, in [0, count).
  Value Indices(const std::string& name, const Extents& shape, int count);
  Value Vector(const std::vector<double>& elements) { return graph.Constant(elements); }
  // From scalars and literals, row by row.
  Value Matrix(const std::vector<std::vector<Operand>>& rows);
  // The nonzeros, whose checksum will be that of the dense matrix.
  Value Nonzeros(const SparseDerivative& derivative);

  // One array for each input, in order.
  std::vector<Tensor> Draw() const;
  // Sets the counter checksumN for output N.
  void CountChecksums(benchmark::State& state, const Values& outputs,
                      const std::vector<Tensor>& results) const;

  Graph graph;

 private:
  struct Range {
    DType dtype;
    Extents shape;
    double low;
    double high;
  };
  Value AddInput(const std::string& name, const Range& range);
  // Weighs each element by its position, so that a transposed or shifted result shows.
  double Checksum(Value output, const Tensor& result) const;

  std::vector<Range> ranges_;
  std::map<int32_t, std::vector<int64_t>> dense_positions_;  // By node.
};

std::vector<Tensor> RoomFor(const Values& outputs);

enum class Through : uint8_t { kRunner, kRunInto };

// The counters are first_ms, from an empty graph to the first result, and the checksums.
void RegisterProblem(const Settings& settings, const std::string& name, Through through,
                     Values (*build)(Problem&));
// c/NAME, which that registers too.
void RegisterGeneratedC(const std::string& name, Values (*build)(Problem&));

// For `const auto [x, y, z] = Unstack<3>(v);`.
template <int kCount>
std::array<Value, kCount> Unstack(Value x) {
  std::array<Value, kCount> parts;
  for (int i = 0; i < kCount; ++i) parts[i] = Select(x, 0, i);
  return parts;
}

// The loss, and then its gradient by each of `wrt`.
Values WithGradient(Value loss, const Values& wrt);

// The matrix of the cross product with v.
Value Skew(Problem& p, Value v);

// One classical Runge-Kutta step of x′ = f(x).
Value Rk4(const std::function<Value(Value)>& f, Value x, double dt);

}  // namespace pullback::bench
