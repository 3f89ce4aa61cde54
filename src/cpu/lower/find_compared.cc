// Goes backwards from each comparison, and keeps track of which elements it can set against each
// other. That is how a search over the columns of a product leaves out the left operand: all of
// them read the same row of it, so however that row was rounded, it favours none.
#include "cpu/lower/find_compared.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "codegen/outline_small.h"
#include "ops/array/reduction.h"

namespace pullback::internal {
namespace {

// Cut in row-major order into runs of this length, a value has comparisons only within each run.
using Run = int64_t;
constexpr Run kNotCompared = 1;
// Also with the elements of other values. Since 0 is a multiple of all, std::lcm joins two runs.
constexpr Run kAnywhere = 0;

// The run of an operand whose last axes are those of the result, but for their sizes.
Run AlongLastAxes(Run run, const Shape& result, const Shape& operand) {
  int64_t in_result = 1;
  Run in_operand = 1;
  for (size_t back = 1; back <= operand.size() && in_result % run != 0; ++back) {
    in_result *= result[result.size() - back].size();
    in_operand *= operand[operand.size() - back].size();
  }
  return in_operand;
}

class Search {
 public:
  explicit Search(const Function& function) : function_(function) {}

  void Mark(ValueId id, Run run) {
    if (run != kNotCompared) runs_[id] = std::lcm(RunOf(id), run);
  }
  Run RunOf(ValueId id) const {
    const auto found = runs_.find(id);
    return found == runs_.end() ? kNotCompared : found->second;
  }

  void MarkOperands() {
    for (int index = static_cast<int>(function_.nodes.size()); index-- > 0;) {
      const Node& node = function_.nodes[index];
      if (const Function* body = codegen::OutlinedBody(node)) {
        MarkThroughBody(index, *body);
      } else if (IsComparison(node.op->primitive) && !HasConstantOperand(node)) {
        MarkSides(node.operands[0], node.operands[1]);
      } else {
        for (size_t i = 0; i < node.operands.size(); ++i) {
          Mark(node.operands[i], RunOfOperand(node, i, RunOf({index})));
        }
      }
    }
  }

 private:
  const Node& NodeAt(ValueId id) const { return function_.nodes[id.node]; }

  bool HasConstantOperand(const Node& node) const {
    return std::ranges::any_of(node.operands, [&](ValueId id) {
      return NodeAt(id).op->primitive == Primitive::kConstant;
    });
  }

  void MarkThroughBody(int index, const Function& body) {
    Search inner(body);
    for (int i = 0; const ValueId id : body.results) inner.Mark(id, RunOf({index, i++}));
    inner.MarkOperands();
    for (int i = 0; const ValueId id : NodeAt({index}).operands) Mark(id, inner.RunOf({i++}));
  }

  void MarkSides(ValueId a, ValueId b) {
    if (a == b) return;  // A test for NaN.
    for (const auto& [x, extreme] : {std::pair(a, b), std::pair(b, a)}) {
      if (const std::optional<Run> run = RunSearched(x, extreme)) return Mark(x, *run);
    }
    Mark(a, kAnywhere);
    Mark(b, kAnywhere);
  }

  // If `extreme` gives each element of x the maximum or minimum that it went into.
  std::optional<Run> RunSearched(ValueId x, ValueId extreme) const {
    const auto behind = [&](Primitive view, ValueId id) {
      return NodeAt(id).op->primitive == view ? NodeAt(id).operands[0] : id;
    };
    const ValueId kept = behind(Primitive::kBroadcast, extreme);
    const Node& node = NodeAt(behind(Primitive::kReshape, kept));
    const Primitive primitive = node.op->primitive;
    if ((primitive != Primitive::kMax && primitive != Primitive::kMin) || node.operands[0] != x) {
      return std::nullopt;
    }
    const Shape& shape = function_.TypeOf(x).shape;
    const Shape& extremes = function_.TypeOf(kept).shape;
    if (ElementCount(extremes) == 1) return ElementCount(shape).size();
    if (extremes != Reduction(shape, node.attributes).KeptShape()) return std::nullopt;
    const auto first_reduced = std::ranges::mismatch(shape, extremes).in1;
    return ElementCount(Shape(first_reduced, shape.end())).size();
  }

  // `run` is that of the node's result.
  Run RunOfOperand(const Node& node, size_t position, Run run) const {
    const Primitive primitive = node.op->primitive;
    const Shape& operand = function_.TypeOf(node.operands[position]).shape;
    if (node.op->Has(Trait::kSends)) return kNotCompared;
    if (node.op->Has(Trait::kRanksRows)) return operand.back().size();
    if (node.op->Has(Trait::kUpdatesRows) && run == kNotCompared) return run;
    // Other host kernels may search and sort too, and a subgraph may do anything.
    if (primitive == Primitive::kHostKernel || IsControlFlow(primitive)) return kAnywhere;
    if (run == kNotCompared || run == kAnywhere || primitive == Primitive::kReshape) return run;

    const Shape& result = node.types[0].shape;
    if (IsElementwise(primitive) || primitive == Primitive::kBroadcast ||
        primitive == Primitive::kNarrow) {
      return AlongLastAxes(run, result, operand);
    }
    if (primitive == Primitive::kSum) {
      return AlongLastAxes(run, Reduction(operand, node.attributes).KeptShape(), operand);
    }
    if (primitive == Primitive::kBatchMatMul && result.back().size() % run == 0) {
      return position == 0 ? kNotCompared : run;
    }
    return kAnywhere;
  }

  const Function& function_;
  absl::flat_hash_map<ValueId, Run> runs_;
};

}  // namespace

std::vector<bool> FindCompared(const Function& function) {
  Search search(function);
  if (function.argument_count > 0) {  // A subgraph cannot see what becomes of its results.
    for (const ValueId id : function.results) search.Mark(id, kAnywhere);
  }
  search.MarkOperands();
  std::vector<bool> compared(function.nodes.size());
  for (int index = 0; index < std::ssize(compared); ++index) {
    compared[index] = search.RunOf({index}) != kNotCompared;
  }
  return compared;
}

}  // namespace pullback::internal
