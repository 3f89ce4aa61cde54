#include "problem.h"

#include <chrono>

namespace pullback::bench {
namespace {

using Clock = std::chrono::steady_clock;

// `first_ms` is set once, since later calls find the process warm.
absl::Status Measure(benchmark::State& state, const Settings& settings, Through through,
                     Values (*build)(Problem&), std::optional<double>& first_ms) {
  Clock::time_point start = Clock::now();
  Problem problem;
  const Values outputs = build(problem);
  const absl::StatusOr<Program> program = Compile(problem.graph, outputs, settings.compile);
  if (!program.ok()) return program.status();

  const Clock::time_point compiled = Clock::now();
  const std::vector<Tensor> data = problem.Draw();
  std::vector<Feed> feeds;
  for (const NamedValue& input : problem.graph.inputs()) {
    feeds.emplace_back(input.value, data[feeds.size()]);
  }
  std::vector<Tensor> results = RoomFor(outputs);
  const std::vector<MutableTensorView> views(results.begin(), results.end());
  start += Clock::now() - compiled;  // The peers are not charged for their arrays either.

  const auto note_first = [&] {
    const std::chrono::duration<double, std::milli> elapsed = Clock::now() - start;
    if (!first_ms) first_ms = elapsed.count();
    state.counters["first_ms"] = *first_ms;
  };
  absl::Status status;
  if (through == Through::kRunner) {
    absl::StatusOr<Runner> runner = program->Prepare(feeds, views);
    if (!runner.ok()) return runner.status();
    status = runner->Run();
    note_first();
    while (state.KeepRunning()) status.Update(runner->Run());
    status.Update(ShowPlan(state, settings, *program, feeds, views));
  } else {
    status = program->RunInto(feeds, views);
    note_first();
    status.Update(TimeRuns(state, settings, *program, feeds, views));
  }
  problem.CountChecksums(state, outputs, results);
  return status;
}

}  // namespace

Value Problem::AddInput(const std::string& name, const Range& range) {
  ranges_.push_back(range);
  return graph.Input(name, range.dtype, Shape(range.shape.begin(), range.shape.end()));
}

Value Problem::Input(const std::string& name, const Extents& shape, double low, double high) {
  return AddInput(name, {kFloat64, shape, low, high});
}

Value Problem::Indices(const std::string& name, const Extents& shape, int count) {
  return AddInput(name, {kInt32, shape, 0, static_cast<double>(count)});
}

Value Problem::Matrix(const std::vector<std::vector<Operand>>& rows) {
  const Value one = graph.Full({}, 1, kFloat64);
  Values stacked;
  for (const std::vector<Operand>& row : rows) {
    Values elements;
    for (const Operand& x : row) elements.push_back(x.is_literal() ? x * one : x.value());
    stacked.push_back(Stack(elements));
  }
  return Stack(stacked);
}

Value Problem::Nonzeros(const SparseDerivative& derivative) {
  const SparsityPattern& pattern = derivative.pattern;
  std::vector<int64_t>& positions = dense_positions_[derivative.values.id().node];
  for (int column = 0; column < pattern.columns; ++column) {
    for (int i = pattern.column_starts[column]; i < pattern.column_starts[column + 1]; ++i) {
      positions.push_back(int64_t{pattern.row_indices[i]} * pattern.columns + column);
    }
  }
  return derivative.values;
}

std::vector<Tensor> Problem::Draw() const {
  std::vector<Tensor> arrays;
  uint32_t n = 0;
  for (const Range& range : ranges_) {
    Tensor array(kFloat64, range.shape);
    for (double& element : array.values<double>()) {
      ++n;
      element = range.low + (range.high - range.low) * (n * n * n * 2654435761U / 0x1p32);
    }
    arrays.push_back(array.Cast(range.dtype));
  }
  return arrays;
}

double Problem::Checksum(Value output, const Tensor& result) const {
  const auto sparse = dense_positions_.find(output.id().node);
  double sum = 0;
  for (int64_t i = 0; const double element : result.values<double>()) {
    const int64_t position = sparse == dense_positions_.end() ? i : sparse->second[i];
    sum += element * static_cast<double>(1 + position % 11);
    ++i;
  }
  return sum;
}

void Problem::CountChecksums(benchmark::State& state, const Values& outputs,
                             const std::vector<Tensor>& results) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    state.counters["checksum" + std::to_string(i)] = Checksum(outputs[i], results[i]);
  }
}

std::vector<Tensor> RoomFor(const Values& outputs) {
  std::vector<Tensor> results;
  for (const Value output : outputs) {
    Extents shape;
    for (const Dim& dim : output.shape()) shape.push_back(dim.size());
    results.emplace_back(kFloat64, shape);
  }
  return results;
}

void RegisterProblem(const Settings& settings, const std::string& name, Through through,
                     Values (*build)(Problem&)) {
  Register(name,
           [=, &settings, first_ms = std::optional<double>()](benchmark::State& state) mutable {
             return Measure(state, settings, through, build, first_ms);
           });
  RegisterGeneratedC(name, build);
}

Values WithGradient(Value loss, const Values& wrt) {
  Values outputs = Grad(loss, wrt);
  outputs.insert(outputs.begin(), loss);
  return outputs;
}

Value Skew(Problem& p, Value v) {
  const auto [x, y, z] = Unstack<3>(v);
  return p.Matrix({{0, -z, y}, {z, 0, -x}, {-y, x, 0}});
}

Value Rk4(const std::function<Value(Value)>& f, Value x, double dt) {
  const Value k1 = f(x);
  const Value k2 = f(x + dt / 2 * k1);
  const Value k3 = f(x + dt / 2 * k2);
  const Value k4 = f(x + dt * k3);
  return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
}

}  // namespace pullback::bench
