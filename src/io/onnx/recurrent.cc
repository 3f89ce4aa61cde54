// RNN, GRU and LSTM, each as a Scan for each direction.
#include "absl/strings/match.h"
#include "io/onnx/operator.h"

namespace pullback::internal {
namespace {

using Activation = std::function<Value(Value)>;

// Each takes the next of the alphas and of the betas, if it has such a parameter.
class ActivationReader {
 public:
  explicit ActivationReader(OnnxCall n)
      : alphas_(n.Floats("activation_alpha")), betas_(n.Floats("activation_beta")) {}

  Activation Next(const std::string& name) {
    const auto is = [&](const char* other) { return absl::EqualsIgnoreCase(name, other); };
    for (const char* plain : {"Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"}) {
      if (is(plain)) return [plain](Value x) { return Apply(plain, {x}); };
    }
    if (is("LeakyRelu")) return [a = Take(alphas_, 0.01)](Value x) { return LeakyRelu(x, a); };
    if (is("Elu")) return [a = Take(alphas_, 1)](Value x) { return Elu(x, a); };
    if (is("ThresholdedRelu")) {
      return [a = Take(alphas_, 1)](Value x) { return Where(x > a, x, 0); };
    }
    if (is("Affine")) {
      return [a = Take(alphas_, 1), b = Take(betas_, 0)](Value x) { return a * x + b; };
    }
    if (is("ScaledTanh")) {
      return [a = Take(alphas_, 1), b = Take(betas_, 1)](Value x) { return a * Tanh(b * x); };
    }
    Require(is("HardSigmoid"), "the activation ", name, " is not supported");
    return
        [a = Take(alphas_, 0.2), b = Take(betas_, 0.5)](Value x) { return Clip(a * x + b, 0, 1); };
  }

 private:
  static double Take(std::vector<double>& numbers, double fallback) {
    if (numbers.empty()) return fallback;
    const double first = numbers.front();
    numbers.erase(numbers.begin());
    return first;
  }

  std::vector<double> alphas_;
  std::vector<double> betas_;
};

// The weights and activations of one direction.
class Direction {
 public:
  Direction(OnnxCall n, int64_t index, std::vector<std::string> names, ActivationReader& reader)
      : n_(n), index_(index) {
    if (const auto* given = n.Find("activations")) {
      Require(given->strings_size() >= (index + 1) * std::ssize(names),
              "there are too few activations");
      std::copy_n(given->strings().begin() + index * std::ssize(names), names.size(),
                  names.begin());
    }
    for (const std::string& name : names) activations_.push_back(reader.Next(name));
  }

  Value Input(size_t input) const { return Select(n_[input], 0, index_); }

  // The product with W or R, and its half of the bias.
  Value Driven(Value x, size_t weights) const {
    const Value product = MatMul(x, Input(weights), {.transpose_b = true});
    return n_.Has(3) ? product + SplitEvenly(Input(3), 0, 2)[weights - 1] : product;
  }

  Value Activated(size_t which, Value x, bool clipped = true) const {
    const bool clips = clipped && n_.Find("clip") != nullptr;
    return activations_[which](clips ? Clip(x, -n_.Float("clip", 0), n_.Float("clip", 0)) : x);
  }

  OnnxCall node() const { return n_; }

 private:
  OnnxCall n_;
  int64_t index_;
  std::vector<Activation> activations_;
};

// From the states and what the input adds to the gates, the next states.
using Cell = Values (*)(const Direction&, const Values& states, Value from_input);

Values RnnCell(const Direction& d, const Values& states, Value from_input) {
  return {d.Activated(0, from_input + d.Driven(states[0], 2))};
}

// The gates are update, reset and candidate.
Values GruCell(const Direction& d, const Values& states, Value from_input) {
  const Values x = SplitEvenly(from_input, 1, 3);
  const Values h = SplitEvenly(d.Driven(states[0], 2), 1, 3);
  const Value reset = d.Activated(0, x[1] + h[1]);
  const Value recurrent = d.node().Flag("linear_before_reset")
                              ? reset * h[2]
                              : SplitEvenly(d.Driven(reset * states[0], 2), 1, 3)[2];
  const Value candidate = d.Activated(1, x[2] + recurrent);
  return {candidate + d.Activated(0, x[0] + h[0]) * (states[0] - candidate)};
}

// The gates are input, output, forget and candidate. The first three may see the cell.
Values LstmCell(const Direction& d, const Values& states, Value from_input) {
  const Values gates = SplitEvenly(from_input + d.Driven(states[0], 2), 1, 4);
  const auto gate = [&](size_t i, Value cell) {
    return d.Activated(
        0, d.node().Has(7) ? gates[i] + SplitEvenly(d.Input(7), 0, 3)[i] * cell : gates[i]);
  };
  const Value input = gate(0, states[1]);
  const Value cell = (d.node().Flag("input_forget") ? 1 - input : gate(2, states[1])) * states[1] +
                     input * d.Activated(1, gates[3]);
  return {gate(1, cell) * d.Activated(2, cell, false), cell};
}

// All the hidden states, and then the last of each state. A sequence that has ended keeps its
// states.
Values RunDirection(const Direction& d, Cell cell, Value x, const Values& first, bool reverse) {
  OnnxCall n = d.node();
  const auto step = [&](const Values& states, const Values& rows) {
    Values next = cell(d, states, rows[0]);
    if (!n.Has(4)) return ScanResult{next, {next[0]}};
    const Value running = Unsqueeze(rows[1] < AsIndices(n[4]), 1);
    const Value output = Where(running, next[0], 0);
    for (size_t i = 0; i < next.size(); ++i) next[i] = Where(running, next[i], states[i]);
    return ScanResult{next, {output}};
  };
  const ScanResult scanned =
      Scan(first, {d.Driven(x, 1), Iota(n.builder, x.dim(0))}, step, {.reverse = reverse});
  return Joined(scanned.outputs, scanned.carries);
}

OnnxOperator Recurrent(Cell cell, size_t state_count, const std::vector<std::string>& activations) {
  return [=](OnnxCall n) {
    Require(n[0].rank() == 3, "needs sequences of rank 3, not ", n[0].shape());
    ActivationReader reader(n);
    const bool batch_first = n.Flag("layout");
    const auto time_first = [&](Value x) { return batch_first ? MoveAxis(x, 0, 1) : x; };
    const Value x = time_first(n[0]);
    const std::string direction = n.String("direction", "forward");
    std::vector<Values> by_result(1 + state_count);
    for (int64_t index = 0; index < (direction == "bidirectional" ? 2 : 1); ++index) {
      Values first;
      for (size_t input = 5; input < 5 + state_count; ++input) {
        first.push_back(n.Has(input) ? Select(time_first(n[input]), 0, index)
                                     : Full(n.builder, {x.dtype(), {x.dim(1), n[2].dim(2)}}, 0));
      }
      for (size_t i = 0;
           const Value result : RunDirection({n, index, activations, reader}, cell, x, first,
                                             index == 1 || direction == "reverse")) {
        by_result[i++].push_back(result);
      }
    }
    Values results = {batch_first ? MoveAxis(Stack(by_result[0], 1), 2, 0)
                                  : Stack(by_result[0], 1)};
    for (const Values& last : std::span(by_result).subspan(1)) {
      results.push_back(time_first(Stack(last)));
    }
    return results;
  };
}

}  // namespace

OnnxOperators RecurrentOperators() {
  return {{"RNN", Recurrent(RnnCell, 1, {"Tanh"})},
          {"GRU", Recurrent(GruCell, 1, {"Sigmoid", "Tanh"})},
          {"LSTM", Recurrent(LstmCell, 2, {"Sigmoid", "Tanh", "Tanh"})}};
}

}  // namespace pullback::internal
