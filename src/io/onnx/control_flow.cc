// If, Loop and Scan.
#include "io/onnx/operator.h"
#include "pullback/autodiff.h"

namespace pullback::internal {
namespace {

std::optional<bool> TruthOf(const StaticValue* known) {
  if (known == nullptr || !known->numbers) return std::nullopt;
  return known->numbers->item() != 0;
}

// Exporters branch on shapes, with branches that differ in rank, so a known choice is made now.
Values ImportIf(OnnxCall n) {
  const auto branch = [&](const char* name) {
    return [&, graph = &n.Attribute(name).g()] { return n.context.ImportSubgraph(*graph, {}); };
  };
  const std::optional<bool> truth = TruthOf(n.context.IfKnown(n[0]));
  return Cond(truth ? Operand(*truth) : Operand(Reshape(n[0], {})), branch("then_branch"),
              branch("else_branch"));
}

class Loop {
 public:
  explicit Loop(OnnxCall n)
      : n_(n),
        body_(n.Attribute("body").g()),
        first_(n.inputs.begin() + std::min<int64_t>(2, std::ssize(n.inputs)), n.inputs.end()),
        always_(Resolve(n.builder, true, kBool)) {
    Require(std::cmp_greater(body_.output_size(), first_.size()), "the body has too few outputs");
  }

  Values Run() const {
    const bool stacks = std::cmp_greater(body_.output_size(), 1 + first_.size());
    const auto known = [&](size_t input) {
      return stacks ? &n_.context.Known(n_[input]) : n_.context.IfKnown(n_[input]);
    };
    if (n_.Has(0) && known(0) != nullptr &&
        (!n_.Has(1) || (TruthOf(known(1)) == true && NeverBreaks()))) {
      return Counted(MaxDim(n_.context.Known(Reshape(n_[0], {})).ToDims()[0], 0));
    }
    Require(!stacks, "the shapes of its stacked outputs depend on the data");
    return UntilDone();
  }

 private:
  Values Step(Value count, Value condition, const Values& carries) const {
    return n_.context.ImportSubgraph(body_, Joined({count, condition}, carries));
  }

  bool NeverBreaks() const {
    bool never = false;
    Trace(n_.builder, TypesOf(Joined({Resolve(n_.builder, 0, kInt64)}, first_)),
          [&](const Values& given) {
            never = TruthOf(n_.context.IfKnown(
                        Step(given[0], always_, Part(given, 1, first_.size()))[0])) == true;
            return Values();
          });
    return never;
  }

  Values Counted(const Dim& steps) const {
    const size_t count = first_.size();
    const ScanResult scanned =
        Scan(first_, {Iota(n_.builder, steps)}, [&](const Values& carries, const Values& rows) {
          const Values next = Step(rows[0], always_, carries);
          return ScanResult{Part(next, 1, count), Joined({}, std::span(next).subspan(1 + count))};
        });
    return Joined(scanned.carries, scanned.outputs);
  }

  // A known limit bounds the loop, which gives it derivatives.
  Values UntilDone() const {
    constexpr int64_t kMostBoundedIterations = 1 << 20;
    WhileOptions options;
    if (const StaticValue* limit = n_.Has(0) ? n_.context.IfKnown(n_[0]) : nullptr;
        limit != nullptr && limit->numbers && limit->numbers->item() <= kMostBoundedIterations) {
      options.max_iterations = std::max<int64_t>(n_.Integer(0), 0);
    }
    const Values last = While(
        Joined({Resolve(n_.builder, 0, kInt64), n_.Has(1) ? Reshape(n_[1], {}) : always_}, first_),
        [&](const Values& now) {
          return n_.Has(0) ? now[1] & (now[0] < Reshape(n_[0], {})) : now[1];
        },
        [&](const Values& now) {
          Values next = Step(now[0], now[1], Part(now, 2, first_.size()));
          next[0] = n_.Has(1) ? Reshape(next[0], {}) : always_;
          return Joined({now[0] + 1}, next);
        },
        options);
    return Part(last, 2, first_.size());
  }

  OnnxCall n_;
  const onnx::GraphProto& body_;
  Values first_;
  Value always_;
};

Values ScanOf(OnnxCall n, const Values& inputs) {
  const int64_t sequence_count = n.Attribute("num_scan_inputs").i();
  Require(sequence_count >= 1 && sequence_count <= std::ssize(inputs), "num_scan_inputs cannot be ",
          sequence_count);
  const size_t carry_count = inputs.size() - sequence_count;
  const auto entry = [&](const char* name, size_t i) {
    return i < n.List(name).size() ? n.List(name)[i] : 0;
  };
  Values sequences;
  for (size_t i = 0; std::cmp_less(i, sequence_count); ++i) {
    const Value rows = MoveAxis(inputs[carry_count + i], entry("scan_input_axes", i), 0);
    sequences.push_back(entry(n.opset < 9 ? "directions" : "scan_input_directions", i) != 0
                            ? Reverse(rows, 0)
                            : rows);
  }
  ScanResult scanned =
      Scan(Part(inputs, 0, carry_count), sequences, [&](const Values& carries, const Values& rows) {
        const Values next =
            n.context.ImportSubgraph(n.Attribute("body").g(), Joined(carries, rows));
        Require(next.size() >= carry_count, "the body has too few outputs");
        return ScanResult{Part(next, 0, carry_count),
                          Part(next, carry_count, next.size() - carry_count)};
      });
  for (size_t i = 0; const Value stacked : scanned.outputs) {
    scanned.carries.push_back(
        MoveAxis(entry("scan_output_directions", i) != 0 ? Reverse(stacked, 0) : stacked, 0,
                 entry("scan_output_axes", i)));
    ++i;
  }
  return scanned.carries;
}

// In opset 8 every array has a batch axis first.
Values ImportScan(OnnxCall n) {
  if (n.opset >= 9) return ScanOf(n, n.inputs);
  Require(!n.Has(0) && n.inputs.size() > 1, "sequence lengths are not supported");
  return Vmap(Part(n.inputs, 1, n.inputs.size() - 1),
              [&](const Values& example) { return ScanOf(n, example); });
}

}  // namespace

OnnxOperators ControlFlowOperators() {
  return {{"If", {ImportIf, OnnxOperator::kOwnDType}},
          {"Loop", {[](OnnxCall n) { return Loop(n).Run(); }, OnnxOperator::kOwnDType}},
          {"Scan", {ImportScan, OnnxOperator::kOwnDType}}};
}

}  // namespace pullback::internal
