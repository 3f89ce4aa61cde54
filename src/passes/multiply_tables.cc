#include "passes/multiply_tables.h"

#include <algorithm>

#include "graph/function.h"
#include "ops/provenance.h"
#include "ops/rules.h"
#include "passes/emitter.h"

namespace pullback::internal {
namespace {

using enum Primitive;

constexpr int64_t kFewestPicks = 1024;
constexpr int64_t kFewestPicksPerRow = 3;
// To move an element by its index takes about as long as this many multiplications.
constexpr int64_t kNarrowestTable = 32;

// For a table and the rows that are picked from it or added to it.
bool Pays(const Type& table, const Type& picked) {
  const int64_t picks = picked.shape[1].size();
  return IsFloat(table.dtype) && table.shape[0] == 1 && table.shape[1] != 0 &&
         table.shape[2].size() >= kNarrowestTable &&
         picks >= std::max(kFewestPicks, kFewestPicksPerRow * table.shape[1].size());
}

bool IndexesOften(const Function& function, const Node& node) {
  if (node.op->primitive == kGatherRows) {
    return Pays(function.TypeOf(node.operands[0]), node.types[0]);
  }
  return node.op->primitive == kScatterAddRows &&
         Pays(node.types[0], function.TypeOf(node.operands[0]));
}

// The value with the same rows, before any reshapes.
Value SameRows(Value x) {
  while (Is(x, kReshape) && OperandOf(x).rank() > 0 && x.rank() > 0 &&
         OperandOf(x).dim(-1) == x.dim(-1)) {
    x = OperandOf(x);
  }
  return x;
}

bool IsAlongLastAxis(const Node& node) {
  const Shape& shape = node.types[0].shape;
  return NormalizeAxis(node.attributes.Int("axis"), shape) + 1 == std::ssize(shape);
}

bool IsProduct(Value x) { return Is(x, kBatchMatMul) && x.rank() == 2; }

bool IsGathered(Value x) { return Is(x, kGatherRows) && Pays(TypeOf(OperandOf(x)), TypeOf(x)); }

// The blocks of columns that a matrix is made of, if one of them is gathered.
Values BlocksOf(Value matrix) {
  Values blocks = {SameRows(matrix)};
  if (Is(blocks[0], kConcat) && IsAlongLastAxis(NodeOf(blocks[0]))) {
    blocks = matrix.builder()->ValuesOf(NodeOf(blocks[0]).operands);
  }
  for (Value& block : blocks) block = SameRows(block);
  return std::ranges::any_of(blocks, IsGathered) ? blocks : Values();
}

bool TakesColumns(const Node& node) {
  return node.op->primitive == kNarrow && IsAlongLastAxis(node) && node.attributes.Int("step") == 1;
}

// For each node, whether it is only taken apart into columns, some of which are scattered.
std::vector<bool> FindTakenApart(const Function& function) {
  std::vector<int> other_uses = CountUses(function);
  for (const Node& node : function.nodes) {
    if (TakesColumns(node)) --other_uses[node.operands[0].node];
  }
  std::vector<bool> taken_apart(function.nodes.size());
  for (const Node& scatter : function.nodes) {
    if (scatter.op->primitive != kScatterAddRows || !IndexesOften(function, scatter)) continue;
    const Node* node = &function.nodes[scatter.operands[0].node];
    while (node->op->primitive == kCast || node->op->primitive == kReshape) {
      node = &function.nodes[node->operands[0].node];
    }
    if (!TakesColumns(*node)) continue;
    taken_apart[node->operands[0].node] = other_uses[node->operands[0].node] == 0;
  }
  return taken_apart;
}

class Rewriter {
 public:
  Rewriter(Builder& builder, const Function& function)
      : builder_(builder),
        e_(builder),
        function_(function),
        taken_apart_(FindTakenApart(function)) {}

  // Empty if the node stays as it is.
  Value Replace(const Node& node, const Values& x) {
    const Type& type = node.types[0];
    if (node.op->primitive == kBatchMatMul && type.shape.size() == 2) {
      if (!Is(x[0], kTranspose)) return GatherProducts(BlocksOf(x[0]), x[1]);
      return node.origin->derivative ? WeightsGradient(BlocksOf(OperandOf(x[0])), x[1]) : Value();
    }
    if (!node.origin->derivative) return {};
    if (TakesColumns(node) && taken_apart_[node.operands[0].node] && IsProduct(SameRows(x[0]))) {
      const Value product = SameRows(x[0]);
      const Value columns =
          e_.Emit("Narrow", {OperandOf(product, 1)}, node.attributes.With("axis", int64_t{1}));
      return Reshaped(Multiply(OperandOf(product), columns), type.shape);
    }
    if (node.op->primitive != kScatterAddRows || !IndexesOften(function_, node)) return {};
    const Value product = SameRows(Is(x[0], kCast) ? OperandOf(x[0]) : x[0]);
    if (!IsProduct(product) || !IsFloat(product.dtype())) return {};
    const Value sums = Scatter(OperandOf(product), x[1], type.shape[1]);
    const Value table = OnlyPicked(Multiply(sums, OperandOf(product, 1)), x[1]);
    return e_.Emit("Cast", {Reshaped(table, type.shape)}, {{"dtype", type.dtype}});
  }

  Values Add(const Node& node, const Values& operands) {
    const Value replaced = Replace(node, operands);
    return replaced.ok() ? Values{replaced} : e_.Emit(*node.op, operands, node.attributes);
  }

 private:
  Value Reshaped(Value x, const Shape& shape) {
    return e_.Emit("Reshape", {x}, {{"shape", shape}});
  }
  Value AsMatrix(Value x) {
    return Reshaped(x, {SizeOfAxes(x.shape(), 0, x.rank() - 1), x.dim(-1)});
  }
  Value AsTable(Value matrix) { return Reshaped(matrix, Joined({1}, matrix.shape())); }
  Value Multiply(Value a, Value b) { return e_.Emit("BatchMatMul", {a, b}); }

  Value Scatter(Value rows, Value indices, const Dim& count) {
    return AsMatrix(e_.Emit("ScatterAddRows", {AsTable(rows), indices}, {{"count", count}}));
  }

  // A row that no index picks takes no part, even if it or its factor is not finite.
  Value OnlyPicked(Value table, Value indices) {
    const Value zero = e_.Scalar(0, table.dtype());
    const Value ones =
        e_.Emit("Broadcast", {e_.Scalar(1, kFloat64)}, {{"shape", Shape{indices.dim(1), 1}}});
    const Value picked =
        e_.Emit("NotEqual", {Scatter(ones, indices, table.dim(0)), e_.Scalar(0, kFloat64)});
    return e_.Emit("Where", {picked, table, zero});
  }

  Value GatherProducts(const Values& blocks, Value weights) {
    Value sum;
    for (Dim start = 0; const Value block : blocks) {
      const Value rows =
          e_.Emit("Narrow", {weights},
                  {{"axis", 0}, {"start", start}, {"count", block.dim(-1)}, {"step", 1}});
      start = start + block.dim(-1);
      Value term = Multiply(AsMatrix(IsGathered(block) ? OperandOf(block) : block), rows);
      if (IsGathered(block)) {
        const Override blamed(builder_.context.origin, NodeOf(block).origin);
        term = AsMatrix(e_.Emit("GatherRows", {AsTable(term), OperandOf(block, 1)}));
      }
      sum = sum.ok() ? e_.Emit("Add", {sum, term}) : term;
    }
    return sum;
  }

  Value WeightsGradient(const Values& blocks, Value cotangent) {
    Values parts;
    for (const Value block : blocks) {
      Value left = AsMatrix(block);
      Value right = cotangent;
      if (IsGathered(block)) {
        left = OnlyPicked(AsMatrix(OperandOf(block)), OperandOf(block, 1));
        right = Scatter(cotangent, OperandOf(block, 1), left.dim(0));
      }
      parts.push_back(Multiply(e_.Emit("Transpose", {left}, {{"permutation", Ints{1, 0}}}), right));
    }
    return parts.empty() ? Value() : e_.Emit("Concat", parts, {{"axis", 0}});
  }

  Builder& builder_;
  Emitter e_;
  const Function& function_;
  std::vector<bool> taken_apart_;
};

}  // namespace

Function MultiplyTables(Function function, const OpsPtr& ops) {
  const auto indexes_often = [&](const Node& node) { return IndexesOften(function, node); };
  if (std::ranges::none_of(function.nodes, indexes_often)) return function;
  Builder builder(State(), ops);
  Rewriter rewriter(builder, function);
  const Values results = Replay(
      builder, function, {},
      [&](const Node& node, const Values& operands) { return rewriter.Add(node, operands); });
  return TakeFunction(builder, function.argument_count, results);
}

}  // namespace pullback::internal
