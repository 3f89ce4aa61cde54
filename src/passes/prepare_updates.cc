#include "passes/prepare_updates.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "graph/function.h"
#include "ops/array/update_rows.h"
#include "ops/provenance.h"
#include "ops/rules.h"
#include "passes/overwrites.h"
#include "passes/sink_sums.h"
#include "pullback/ops/slice.h"

namespace pullback::internal {
namespace {

using enum Primitive;

// The operands of an AddRows.
struct Piece {
  Shape table;
  Value rows;
  Value indices;
};
// Those whose sum is an array. There are none unless it is 0 outside a few rows.
using Pieces = std::vector<Piece>;

// Masks are scattered as ones and zeros, whose sum is 0 only if all are.
bool HoldsCounts(const Piece& piece) {
  const Value rows = BehindViews(piece.rows);
  const auto is_count = [](Value x) {
    return Is(x, kConstant) &&
           std::ranges::all_of(NodeOf(x).attributes.Get<TensorPtr>("value")->ToDoubles(),
                               [](double count) { return count >= 0; });
  };
  return is_count(rows) ||
         (Is(rows, kWhere) && is_count(OperandOf(rows, 1)) && is_count(OperandOf(rows, 2)));
}

Pieces PiecesOfScatter(Value scatter) {
  const Value rows = OperandOf(scatter);
  const Value indices = OperandOf(scatter, 1);
  const bool fixed = Is(BehindViews(indices), kConstant);
  if (!AreFewRows(rows.dim(1), scatter.shape(), 1,
                  fixed ? kLargestRewrittenAtFixedRows : kLargestRewritten)) {
    return {};
  }
  return {{scatter.shape(), rows, indices}};
}

// The gradient of slices has zeros around them.
Pieces PiecesOfConcat(Value joined) {
  Builder& builder = *joined.builder();
  const int64_t axis = NormalizeAxis(NodeOf(joined).attributes.Int("axis"), joined.shape());
  const Values parts = builder.ValuesOf(NodeOf(joined).operands);
  Dim filled = 0;
  for (const Value part : parts) filled = filled + (LiteralOf(part) == 0 ? 0 : part.dim(axis));
  if (!AreFewRows(filled, joined.shape(), axis, kLargestRewrittenAtFixedRows)) return {};
  const Shape table = AroundAxis(joined.shape(), axis);
  Pieces pieces;
  for (int64_t start = 0; const Value part : parts) {
    if (LiteralOf(part) != 0 && part.dim(axis) != 0) {
      pieces.push_back({table, Reshape(part, {table[0], 1, part.dim(axis) * table[2]}),
                        Broadcast(Resolve(builder, start, kInt64), {table[0], 1})});
    }
    start += part.dim(axis).size();
  }
  return pieces;
}

// Nothing if the term repeats along other axes than the last ones.
Pieces Broadcasted(Pieces pieces, const Shape& term, const Shape& sum) {
  if (pieces.empty() || term == sum) return pieces;
  if (term.size() != sum.size()) return {};
  const Shape rest(std::ranges::mismatch(term, sum).in1, term.end());
  if (ElementCount(rest) != 1) return {};
  const Dim repeats = ElementCount(sum) / ElementCount(term);
  for (auto& [table, rows, indices] : pieces) {
    table[2] = table[2] * repeats;
    rows = Flatten(Broadcast(Unsqueeze(rows, -1), Joined(rows.shape(), {repeats})), 2);
  }
  return pieces;
}

class SparseSums {
 public:
  Value operator()(Value made) {
    if (ElementCount(made.shape()).size() <= kLargestRewritten) return made;
    if (IsSum(NodeOf(made))) return Sum(made);
    if (Is(made, kReshape)) {
      known_[made.id()] = Of(OperandOf(made));
    } else {
      known_[made.id()] = {PiecesOf(made), 0};
    }
    return made;
  }

 private:
  struct Known {
    Pieces pieces;
    int terms = 0;  // How many sparse ones have been added to it in a row.
  };

  Known Of(Value value) const {
    const auto known = known_.find(value.id());
    return known == known_.end() ? Known() : known->second;
  }

  Pieces PiecesOf(Value made) const {
    if (Is(made, kScatterAddRows)) return PiecesOfScatter(made);
    if (Is(made, kConcat)) return PiecesOfConcat(made);
    if (!Is(made, kNotEqual) || LiteralOf(OperandOf(made, 1)) != 0 ||
        OperandOf(made).shape() != made.shape()) {
      return {};
    }
    Pieces pieces = Of(OperandOf(made)).pieces;
    if (!std::ranges::all_of(pieces, HoldsCounts)) return {};
    for (Piece& piece : pieces) piece.rows = piece.rows != 0;
    return pieces;
  }

  // A few terms are better added to an array while it is computed, tile by tile.
  bool IsWorthUpdating(Value x) const {
    constexpr int kMostTermsFused = 4;
    const Node& source = NodeOf(BehindViews(x));
    return source.op->primitive == kArgument || IsControlFlow(source.op->primitive) ||
           source.op->Has(Trait::kUpdatesRows) || Of(x).terms >= kMostTermsFused;
  }

  Value Sum(Value sum) {
    constexpr size_t kMostPieces = 64;
    const auto pieces_of = [&](Value term) {
      return Broadcasted(Of(term).pieces, term.shape(), sum.shape());
    };
    std::array terms = {OperandOf(sum, 0), OperandOf(sum, 1)};
    std::array pieces = {pieces_of(terms[0]), pieces_of(terms[1])};
    if (pieces[1].empty() || (!pieces[0].empty() && pieces[0].size() < pieces[1].size())) {
      std::swap(terms[0], terms[1]);
      std::swap(pieces[0], pieces[1]);
    }
    if (pieces[1].empty() || terms[0].shape() != sum.shape()) return sum;
    if (IsWorthUpdating(terms[0])) {
      Value table = terms[0];
      for (const auto& [shape, rows, indices] : pieces[1]) {
        table = AddRows(ReshapeIfNeeded(table, shape), rows, indices);
      }
      sum = ReshapeIfNeeded(table, sum.shape());
    }
    Known known = {.terms = Of(terms[0]).terms + 1};
    if (!pieces[0].empty() && pieces[0].size() < kMostPieces) {
      known.pieces = std::move(pieces[0]);
      known.pieces.insert(known.pieces.end(), pieces[1].begin(), pieces[1].end());
    }
    known_[sum.id()] = std::move(known);
    return sum;
  }

  absl::flat_hash_map<ValueId, Known> known_;
};

bool MayUpdateRows(const Node& node) {
  const Primitive primitive = node.op->primitive;
  return node.op->Has(Trait::kUpdatesRows) ||
         (primitive == kScatterAddRows &&
          ElementCount(node.types[0].shape).size() > kLargestRewritten) ||
         (primitive == kConcat &&
          ElementCount(node.types[0].shape).size() > kLargestRewrittenAtFixedRows);
}

Function AddSparseTerms(const Function& function, const OpsPtr& ops) {
  SparseSums sums;
  return Rewrite(function, ops, [&](Builder& builder, const Node& node, const Values& operands) {
    builder.context.inline_composites = true;
    Values made = builder.Add(*node.op, operands,
                              MapSubgraphs(node.attributes, [&](const Function& subgraph) {
                                return PrepareUpdates(subgraph, ops);
                              }));
    if (made.size() == 1) made[0] = sums(made[0]);
    return made;
  });
}

// A slice is a view, whose last reader would keep the whole table from being overwritten. A Concat
// of one part is a copy.
Function CopySlices(Function function, const OpsPtr& ops) {
  constexpr int64_t kLeastTableOverSlice = 4;
  const ViewedValues viewed(function);
  absl::flat_hash_set<ValueId> tables;
  for (const Node& node : function.nodes) {
    for (const Overwrite& overwrite : OverwritesOf(node)) {
      tables.insert(viewed(node.operands[overwrite.operand]));
    }
  }
  if (tables.empty()) return function;
  return Rewrite(function, ops, [&](Builder& builder, const Node& node, const Values& operands) {
    Values made = builder.Add(*node.op, operands, node.attributes);
    if (node.op->primitive == kNarrow && tables.contains(viewed(node.operands[0])) &&
        kLeastTableOverSlice * ElementCount(made[0].shape()).size() <=
            ElementCount(operands[0].shape()).size()) {
      made[0] = Concat(made, 0);
    }
    return made;
  });
}

}  // namespace

Function PrepareUpdates(Function function, const OpsPtr& ops) {
  if (!AnyNode(function, MayUpdateRows)) return function;
  SinkSums(function, ops);
  function = CopySlices(AddSparseTerms(function, ops), ops);
  ReadBeforeOverwriting(function);
  return function;
}

}  // namespace pullback::internal
