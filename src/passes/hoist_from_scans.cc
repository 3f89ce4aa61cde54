#include "passes/hoist_from_scans.h"

#include <algorithm>
#include <map>

#include "graph/control_flow.h"
#include "graph/failure.h"
#include "ops/array/reduction.h"
#include "ops/array/update_rows.h"
#include "ops/control/subgraphs.h"
#include "ops/rules.h"
#include "pullback/ops/matrix.h"

namespace pullback::internal {
namespace {

class ScanRewriter {
 public:
  ScanRewriter(Builder& builder, const Node& node, const Values& operands, Primitives primitives)
      : builder_(builder),
        node_(node),
        operands_(operands),
        scan_(node.attributes),
        body_(*scan_.body),
        stepped_(scan_.carries + scan_.sequences),
        uses_(CountUses(body_)),
        defers_scatters_(primitives == Primitives::kPortable) {}

  Values Run() {
    for (const bool products : {true, false}) {
      for (size_t carry = 0; carry < scan_.carries; ++carry) DeferIfAccumulator(carry, products);
    }
    const Selection kept(0, scan_.carries,
                         [&](size_t carry) { return !deferred_.contains(carry); });
    const Selection used_rows(scan_.carries, stepped_, [&](size_t row) { return uses_[row] > 0; });
    const Values all = AddScan(kept, used_rows, ComputeInvariants());

    Values results(node_.types.size());
    std::span<const Value> rest = all;
    kept.Into(results, rest);
    Selection(scan_.carries, results.size(), [](size_t) { return true; }).Into(results, rest);
    const auto stacked = [&](ValueId id) {
      return IsRow(id) ? operands_[id.node]
                       : rest[std::ranges::find(to_stack_, id) - to_stack_.begin()];
    };
    for (const auto& [carry, term] : deferred_) {
      results[carry] = operands_[carry] + TotalOverSteps(*term, stacked);
    }
    return results;
  }

 private:
  const Node& NodeAt(ValueId id) const { return body_.nodes[id.node]; }
  bool Is(ValueId id, Primitive primitive) const { return NodeAt(id).op->primitive == primitive; }
  bool IsRow(ValueId id) const {
    return std::cmp_greater_equal(id.node, scan_.carries) && std::cmp_less(id.node, stepped_);
  }
  bool IsStacked(ValueId id) const { return IsRow(id) || std::ranges::count(to_stack_, id) > 0; }

  // The scatter of a few rows that the term is or reshapes. Null if there is none to defer.
  const Node* ScatterOf(const Node& term) const {
    const Node& node = term.op->primitive == Primitive::kReshape ? NodeAt(term.operands[0]) : term;
    const bool defers = defers_scatters_ && node.op->primitive == Primitive::kScatterAddRows &&
                        AreFewRows(body_.TypeOf(node.operands[0]).shape[1], node.types[0].shape, 1);
    return defers ? &node : nullptr;
  }

  // The p and q of a term pᵀ·q, or the operands of a Sum or a scatter. Nothing for any other term.
  ValueIds FactorsOf(const Node& term) const {
    if (const Node* scatter = ScatterOf(term)) return scatter->operands;
    if (term.op->primitive == Primitive::kSum) return term.operands;
    if (term.op->primitive != Primitive::kBatchMatMul || term.types[0].shape.size() != 2 ||
        !Is(term.operands[0], Primitive::kTranspose)) {
      return {};
    }
    const Node& transpose = NodeAt(term.operands[0]);
    if (PermutationOf(transpose.attributes, transpose.types[0].shape)[0] != 1) return {};
    return {transpose.operands[0], term.operands[1]};
  }

  // A carry that nothing reads and each step adds a term to. A Sum is worth moving only if a
  // product has its operand stacked already.
  void DeferIfAccumulator(size_t carry, bool products) {
    const ValueId next = body_.results[carry];
    const ValueId own = {static_cast<int>(carry)};
    if (!Is(next, Primitive::kAdd) || uses_[carry] != 1 || uses_[next.node] != 1 ||
        std::ranges::count(NodeAt(next).operands, own) != 1) {
      return;
    }
    const Node& term = NodeAt(NodeAt(next).operands[NodeAt(next).operands[0] == own ? 1 : 0]);
    const ValueIds factors = FactorsOf(term);
    if (factors.size() != (products ? 2 : 1) || (!products && !IsStacked(factors[0]))) return;
    Dim bytes = stacked_bytes_;
    for (const ValueId id : factors) {
      bytes = bytes + (IsStacked(id) ? 0 : body_.TypeOf(id).Bytes() * scan_.length);
    }
    if (bytes.size() > kMostBytesStackedForSpeed) return;
    stacked_bytes_ = bytes;
    for (const ValueId id : factors) {
      if (!IsStacked(id)) to_stack_.push_back(id);
    }
    deferred_[carry] = &term;
  }

  Value TotalOverSteps(const Node& term, absl::FunctionRef<Value(ValueId)> stacked) const {
    const Override origin(builder_.context.origin, term.origin);
    const ValueIds factors = FactorsOf(term);
    if (factors.size() == 1) {
      const Reduction reduction(body_.TypeOf(factors[0]).shape, term.attributes);
      Ints axes = {0};
      for (int64_t axis = 0; axis + 1 < stacked(factors[0]).rank(); ++axis) {
        if (reduction.reduces(axis)) axes.push_back(axis + 1);
      }
      return Reshape(Sum(stacked(factors[0]), {axes}), term.types[0].shape);
    }
    if (const Node* scatter = ScatterOf(term)) {
      const auto picks = [&](ValueId id) {
        const Shape& step = body_.TypeOf(id).shape;
        return Reshape(MoveAxis(stacked(id), 0, 1), Replaced(step, 1, {scan_.length * step[1]}));
      };
      const Values all = {picks(factors[0]), picks(factors[1])};
      return Reshape(builder_.Add(*scatter->op, all, scatter->attributes)[0], term.types[0].shape);
    }
    const auto rows = [&](ValueId id) {
      return Reshape(stacked(id), {scan_.length * stacked(id).dim(1), stacked(id).dim(2)});
    };
    const Value left = rows(factors[0]);
    return MatMul(left, rows(factors[1]), {.transpose_a = true});
  }

  // For each node of the body, its results outside the loop, or none if it must stay inside.
  std::vector<Values> ComputeInvariants() {
    std::vector<Values> outside(body_.nodes.size());
    for (size_t capture = stepped_; capture < operands_.size(); ++capture) {
      outside[capture] = {operands_[capture]};
    }
    for (size_t index = operands_.size(); index < outside.size(); ++index) {
      const Node& node = body_.nodes[index];
      Values operands;
      for (const ValueId id : node.operands) {
        operands.push_back(outside[id.node].empty() ? Value() : outside[id.node][id.result]);
      }
      const Primitive primitive = node.op->primitive;
      // A loop of no steps must not fail.
      if (primitive == Primitive::kRandomKey || IsControlFlow(primitive) ||
          primitive == Primitive::kHostKernel || !std::ranges::all_of(operands, &Value::ok) ||
          CanFail(node)) {
        continue;
      }
      const Override origin(builder_.context.origin, node.origin);
      outside[index] = builder_.Add(*node.op, operands, node.attributes);
    }
    return outside;
  }

  // A capture is dense and opaque, so constants and repeating views are better made again inside.
  static bool IsWorthCapturing(const Node& node) {
    const Primitive primitive = node.op->primitive;
    return primitive != Primitive::kConstant && primitive != Primitive::kBroadcast &&
           primitive != Primitive::kWindows;
  }

  Values AddScan(const Selection& kept, const Selection& used_rows,
                 const std::vector<Values>& outside) {
    const Values stepped = Joined(kept.From(operands_), used_rows.From(operands_));
    std::vector<Type> types = TypesOf(stepped);
    for (Type& row : std::span(types).subspan(kept.size())) row.shape.erase(row.shape.begin());
    Function extended = body_;
    extended.results.insert(extended.results.end(), to_stack_.begin(), to_stack_.end());
    const Closure closure = Trace(builder_, types, [&](const Values& given) {
      Values arguments = operands_;  // A deferred carry's stays, and only dead nodes read it.
      std::span<const Value> rest = given;
      kept.Into(arguments, rest);
      used_rows.Into(arguments, rest);
      const Values next =
          Replay(builder_, extended, arguments, [&](const Node& node, const Values& operands) {
            const Values& hoisted = outside[&node - extended.nodes.data()];
            return !hoisted.empty() && IsWorthCapturing(node)
                       ? hoisted
                       : builder_.Add(*node.op, operands, node.attributes);
          });
      return Joined(kept.From(next), std::span(next).subspan(scan_.carries));
    });
    if (closure.function->results.empty()) return {};
    return builder_.Add(*node_.op, Joined(stepped, closure.captures),
                        node_.attributes.With("body", closure.function)
                            .With("carries", static_cast<int64_t>(kept.size()))
                            .With("sequences", static_cast<int64_t>(used_rows.size())));
  }

  Builder& builder_;
  const Node& node_;
  const Values& operands_;
  ScanForm scan_;
  const Function& body_;
  size_t stepped_;
  std::vector<int> uses_;
  bool defers_scatters_;
  std::map<size_t, const Node*> deferred_;  // The term of each carry that is summed after the loop.
  std::vector<ValueId> to_stack_;
  Dim stacked_bytes_;
};

}  // namespace

Function HoistFromScans(const Function& function, const OpsPtr& ops, Primitives primitives) {
  return Rewrite(function, ops, [&](Builder& builder, const Node& node, const Values& operands) {
    builder.context.inline_composites = true;
    if (node.op->primitive == Primitive::kScan) {
      return ScanRewriter(builder, node, operands, primitives).Run();
    }
    return builder.Add(*node.op, operands, node.attributes);
  });
}

}  // namespace pullback::internal
