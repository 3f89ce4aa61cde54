// If and Scan.
#include "io/onnx/loop.h"
#include "ops/control/cond.h"
#include "pullback/autodiff.h"

namespace pullback::internal {
namespace {

// A branch as a subgraph, or why it cannot be one.
absl::StatusOr<Closure> TraceBranch(OnnxCall n, const onnx::GraphProto& graph) {
  absl::Status status;
  const Closure closure = Trace(n.builder, {}, [&](const Values&) {
    const auto results = CatchErrors([&] { return n.context.ImportSubgraph(graph, {}); });
    status = results.status();
    return results.value_or(Values());
  });
  // Sizes that have been fixed may suit just one branch.
  if (!n.context.HasFixedSizes() || !absl::IsInvalidArgument(status)) RequireOk(status);
  return status.ok() ? absl::StatusOr<Closure>(closure) : status;
}

bool MayHaveOneType(const Type& a, const Type& b) {
  return std::ranges::equal(
      a.shape, b.shape, [](const Dim& x, const Dim& y) { return x == y || !(x - y).is_known(); });
}

Values ImportIf(OnnxCall n) {
  const onnx::GraphProto& if_true = n.Attribute("then_branch").g();
  const onnx::GraphProto& if_false = n.Attribute("else_branch").g();
  Require(n[0].dtype() == kBool && MayBeEqual({ElementCount(n[0].shape())}, {1}),
          "the condition must be one bool, not ", TypeOf(n[0]));
  const auto chosen_by = [&](const StaticValue& condition) {
    const bool holds = n.context.Holds(
        condition.ToDims()[0], "these sizes take the other branch, whose results differ in rank");
    return n.context.ImportSubgraph(holds ? if_true : if_false, {});
  };
  if (const StaticValue* known = n.context.IfKnown(n[0])) return chosen_by(*known);

  const absl::StatusOr<Closure> first = TraceBranch(n, if_true);
  const absl::StatusOr<Closure> second = TraceBranch(n, if_false);
  const Value condition = Reshape(n[0], {});
  const auto inlined = [&](const Closure& c) { return Replay(n.builder, *c.function, c.captures); };
  if (first.ok() && second.ok()) {
    if (!std::ranges::equal(ResultTypes(*first->function), ResultTypes(*second->function),
                            MayHaveOneType)) {
      return chosen_by(n.context.Known(n[0]));
    }
    return Cond(condition, [&] { return inlined(*first); }, [&] { return inlined(*second); });
  }
  if (!second.ok()) RequireOk(first.status());
  return CheckedBranch(inlined(first.ok() ? *first : *second),
                       first.ok() ? condition : Not(condition),
                       (first.ok() ? second : first).status());
}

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
          {"Loop", {ImportLoop, OnnxOperator::kOwnDType}},
          {"Scan", {ImportScan, OnnxOperator::kOwnDType}}};
}

}  // namespace pullback::internal
