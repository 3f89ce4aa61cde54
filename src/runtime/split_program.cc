#include "runtime/split_program.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "base/error.h"
#include "graph/function.h"
#include "graph/stateful.h"
#include "passes/emitter.h"
#include "runtime/assign_pieces.h"

namespace pullback::internal {
namespace {

using Piece = SplitProgram::Piece;

// With fewer weights to go through, the fusion that is lost at a cut would show in a run's time.
constexpr int64_t kLeastStateBytesPerPiece = 32 << 10;
// How many times fewer nodes a new size must leave to plan.
constexpr size_t kLeastSaving = 4;

// A derivative fuses with its forward pass, and a print keeps its order within one plan. So does
// the search for ties that Winograd's method must not break.
bool NeedsOnePlan(const Node& node) {
  return node.origin->derivative || node.op->Has(Trait::kPrints) ||
         node.op->Has(Trait::kConvolves) || node.op->primitive == Primitive::kWindows;
}

bool AreAlike(const Node& a, const Node& b) {
  if (a.op != b.op || a.operands != b.operands || a.types != b.types ||
      !std::ranges::equal(a.equalities, b.equalities, [](const Equality& x, const Equality& y) {
        return x.a == y.a && x.b == y.b;
      })) {
    return false;
  }
  return a.attributes.Has("stream")
             ? a.attributes.With("stream", int64_t{0}) == b.attributes.With("stream", int64_t{0})
             : SameAttributes(*a.op, a.attributes, b.attributes);
}

bool AreAlike(const Function& a, const Function& b) {
  return a.results == b.results &&
         std::ranges::equal(a.nodes, b.nodes,
                            [](const Node& x, const Node& y) { return AreAlike(x, y); });
}

class Splitter {
 public:
  Splitter(const Source& source, const Signature& signature, const std::vector<int>& piece_of)
      : function_(source.function), boundary_(signature.DenseBoundary()), blank_(source) {
    blank_.function = {};
    for (int index = 0; index < std::ssize(piece_of); ++index) {
      if (piece_of[index] != kWhereNeeded) members_[piece_of[index]].nodes.push_back(index);
    }
    // What no piece computes, the last one copies.
    for (int output = 0; const ValueId id : function_.results) {
      const int piece = piece_of[id.node];
      (piece == kWhereNeeded ? members_.rbegin()->second : members_[piece])
          .results.emplace_back(id, Residence{Home::kOutput, output});
      if (piece != kWhereNeeded) residences_.try_emplace(id, Residence{Home::kOutput, output});
      ++output;
    }
    for (const auto& [piece, members] : members_) {
      for (const int index : members.nodes) {
        for (const ValueId id : function_.nodes[index].operands) {
          const int writer = piece_of[id.node];
          if (writer != kWhereNeeded && writer != piece) Pass(id, members_[writer]);
        }
      }
    }
  }

  SplitProgram Run() && {
    for (auto& [number, members] : members_) AddPiece(members, Varies(number));
    return std::move(split_);
  }

 private:
  struct Members {
    std::vector<int> nodes;
    std::vector<std::pair<ValueId, Residence>> results;
  };

  void Pass(ValueId id, Members& writer) {
    const Residence residence = {Home::kArena, static_cast<int>(split_.passed.size())};
    if (!residences_.try_emplace(id, residence).second) return;
    split_.passed.push_back({function_.TypeOf(id).Bytes()});
    writer.results.emplace_back(id, residence);
  }

  int number() const { return static_cast<int>(split_.pieces.size()) - 1; }
  Piece& piece() { return split_.pieces.back(); }

  void AddPiece(Members& members, bool varies) {
    split_.pieces.push_back({.source = blank_, .varies = varies});
    counterparts_.clear();
    for (const int index : members.nodes) CopyNode(index);
    Function& function = piece().source.function;
    std::ranges::stable_sort(members.results, {}, [](const auto& result) {
      return std::pair(result.first.node, result.first.result);
    });
    for (const auto& [id, residence] : members.results) {
      function.results.push_back(Counterpart(id));
      piece().signature.outputs.push_back(function_.TypeOf(id));
      piece().outputs.push_back(residence);
      if (residence.home == Home::kArena) split_.passed[residence.index].writer = number();
    }
    const auto first = std::ranges::find_if(split_.pieces, [&](const Piece& other) {
      return &other == &piece() || AreAlike(other.source.function, function);
    });
    piece().first_alike = first - split_.pieces.begin();
    if (&*first != &piece()) {
      piece().dims = first->dims;
      return;
    }
    std::set<std::string> dims;
    for (const Node& node : function.nodes) dims.merge(DimsOf(function, node));
    piece().dims = {dims.begin(), dims.end()};
  }

  ValueId Counterpart(ValueId id) {
    if (const auto known = counterparts_.find(id); known != counterparts_.end()) {
      return known->second;
    }
    const Node& node = function_.nodes[id.node];
    if (node.op->primitive == Primitive::kInput) {
      AddInput(id, ResidenceOfLeaf(node, id.node, boundary_));
    } else if (const auto passed = residences_.find(id); passed != residences_.end()) {
      AddInput(id, passed->second);
    } else {
      CopyNode(id.node);
    }
    return counterparts_.at(id);
  }

  // Leaves are named by their positions, which are the same in pieces that are alike.
  void AddInput(ValueId id, Residence residence) {
    const Type& type = function_.TypeOf(id);
    const std::string name = Text("input ", piece().inputs.size());
    piece().signature.inputs.push_back({name, type});
    piece().inputs.push_back(residence);
    if (residence.home == Home::kArena) split_.passed[residence.index].last_reader = number();
    counterparts_[id] = {
        Append({.op = &blank_.ops->At("Input"),
                .attributes = {{"name", name}, {"dtype", type.dtype}, {"shape", type.shape}},
                .types = {type},
                .origin = function_.nodes[id.node].origin})};
  }

  void CopyNode(int index) {
    Node node = function_.nodes[index];
    for (ValueId& operand : node.operands) operand = Counterpart(operand);
    if (IsStateful(node.op->primitive)) {
      piece().state.push_back(boundary_.state_index.at(LeafName(node)));
      node.attributes.Set("name", Text("state ", piece().state.size()));
      piece().signature.state.push_back({LeafName(node), node.types[0]});
    }
    const int copy = Append(std::move(node));
    for (int result = 0; result < std::ssize(function_.nodes[index].types); ++result) {
      counterparts_[{index, result}] = {copy, result};
    }
  }

  int Append(Node node) {
    std::vector<Node>& nodes = piece().source.function.nodes;
    nodes.push_back(std::move(node));
    return static_cast<int>(nodes.size()) - 1;
  }

  const Function& function_;
  const Boundary boundary_;
  Source blank_;
  std::map<int, Members> members_;
  absl::flat_hash_map<ValueId, Residence> residences_;  // Of the values that leave their pieces.
  absl::flat_hash_map<ValueId, ValueId> counterparts_;  // In the latest piece.
  SplitProgram split_;
};

size_t NodesToPlanAgain(const SplitProgram& split) {
  size_t nodes = 0;
  for (size_t i = 0; i < split.pieces.size(); ++i) {
    const Piece& piece = split.pieces[i];
    if (piece.varies && piece.first_alike == i) nodes += piece.source.function.nodes.size();
  }
  return nodes;
}

}  // namespace

std::optional<SplitProgram> Split(const Source& source, const Signature& signature) {
  int64_t state_bytes = 0;
  for (const NamedType& tensor : signature.state) state_bytes += tensor.type.Bytes().size();
  const int64_t most_pieces = state_bytes / kLeastStateBytesPerPiece;
  if (!source.fuse || signature.HasFixedShapes() || !signature.updated.empty() || most_pieces < 2 ||
      AnyNode(source.function, NeedsOnePlan)) {
    return std::nullopt;
  }
  const std::vector<int> piece_of = AssignPieces(source.function);
  const int last = std::ranges::max(piece_of);
  if (last < 2 || last >= most_pieces) return std::nullopt;
  SplitProgram split = Splitter(source, signature, piece_of).Run();
  if (kLeastSaving * NodesToPlanAgain(split) > source.function.nodes.size()) return std::nullopt;
  return split;
}

}  // namespace pullback::internal
