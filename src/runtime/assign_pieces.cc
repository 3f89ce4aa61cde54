#include "runtime/assign_pieces.h"

#include <algorithm>
#include <limits>
#include <map>

#include "graph/function.h"

namespace pullback::internal {
namespace {

enum class Role : uint8_t {
  kInput,
  kRepeated,
  kRepeatedState,  // Or made from it, as a transposed weight is.
  kUsesState,      // It goes in an even piece.
  kVaries,         // In an odd one.
  kFree,           // In either.
};

bool HasPiece(Role role) { return role >= Role::kUsesState; }

// A repeated node brings no more nodes with it than this.
constexpr int kMostRepeatedNodes = 16;

bool IsNoLargerThanAnOperand(const Function& function, const Node& node) {
  const Dim size = ElementCount(node.types[0].shape);
  return size.is_known() && std::ranges::any_of(node.operands, [&](ValueId id) {
           const Dim operand = ElementCount(function.TypeOf(id).shape);
           return operand.is_known() && size.size() <= operand.size();
         });
}

// All but kVaries. What has a named dimension is never repeated, since that may be the varying one.
std::vector<Role> FindRoles(const Function& function, std::span<const std::set<std::string>> dims) {
  std::vector<Role> roles;
  std::vector<int> repeated_nodes;
  for (const Node& node : function.nodes) {
    bool repeats = dims[roles.size()].empty() &&
                   (node.operands.empty() || IsNoLargerThanAnOperand(function, node));
    bool has_state = IsStateful(node.op->primitive);
    int nodes = 1;
    for (const ValueId id : node.operands) {
      repeats &= roles[id.node] == Role::kRepeated || roles[id.node] == Role::kRepeatedState;
      has_state |= roles[id.node] == Role::kRepeatedState;
      nodes = std::min(nodes + repeated_nodes[id.node], kMostRepeatedNodes + 1);
    }
    repeated_nodes.push_back(nodes);
    if (node.op->primitive == Primitive::kInput) {
      roles.push_back(Role::kInput);
    } else if (repeats && nodes <= kMostRepeatedNodes) {
      roles.push_back(has_state ? Role::kRepeatedState : Role::kRepeated);
    } else {
      roles.push_back(has_state ? Role::kUsesState : Role::kFree);
    }
  }
  return roles;
}

void MarkVarying(std::span<const std::set<std::string>> dims, std::vector<Role>& roles) {
  std::map<std::string, int64_t> users_of_state;
  for (size_t i = 0; i < roles.size(); ++i) {
    if (roles[i] != Role::kUsesState) continue;
    for (const std::string& name : dims[i]) ++users_of_state[name];
  }
  const int64_t all = std::ranges::count(roles, Role::kUsesState);
  const auto is_rare = [&](const std::string& name) { return 2 * users_of_state[name] < all; };
  for (size_t i = 0; i < roles.size(); ++i) {
    if (HasPiece(roles[i]) && std::ranges::any_of(dims[i], is_rare)) roles[i] = Role::kVaries;
  }
}

bool Suits(int piece, Role role) {
  return role == Role::kFree || Varies(piece) == (role == Role::kVaries);
}

std::vector<int> EarliestPieces(const Function& function, const std::vector<Role>& roles) {
  std::vector<int> pieces;
  for (const Node& node : function.nodes) {
    const Role role = roles[pieces.size()];
    int piece = 0;
    for (const ValueId id : node.operands) piece = std::max(piece, pieces[id.node]);
    if (!Suits(piece, role)) ++piece;
    pieces.push_back(HasPiece(role) ? piece : kWhereNeeded);
  }
  return pieces;
}

}  // namespace

std::set<std::string> DimsOf(const Function& function, const Node& node) {
  std::set<std::string> names;
  const auto note = [&](std::span<const Dim> dims) {
    for (const Dim& dim : dims) {
      if (dim.is_known()) continue;
      for (std::string& name : dim.Names()) names.insert(std::move(name));
    }
  };
  for (const ValueId id : node.operands) note(function.TypeOf(id).shape);
  HoldsWithin(node, [&](const Node& inner) {
    for (const Type& type : inner.types) note(type.shape);
    for (const auto& [a, b] : inner.equalities) note(std::array{a, b});
    for (const auto& [name, attribute] : inner.attributes) {
      if (const auto* dim = std::get_if<Dim>(&attribute)) note({dim, 1});
      if (const auto* shape = std::get_if<Shape>(&attribute)) note(*shape);
    }
    return false;
  });
  return names;
}

// Nodes go as late as they can, or all that the layers do to their inputs would be in the first
// piece.
std::vector<int> AssignPieces(const Function& function) {
  std::vector<std::set<std::string>> dims;
  for (const Node& node : function.nodes) dims.push_back(DimsOf(function, node));
  std::vector<Role> roles = FindRoles(function, dims);
  MarkVarying(dims, roles);

  constexpr int kNoReader = std::numeric_limits<int>::max();
  std::vector<int> pieces = EarliestPieces(function, roles);
  std::vector<int> first_reader(pieces.size(), kNoReader);
  for (size_t i = pieces.size(); i-- > 0;) {
    if (!HasPiece(roles[i])) continue;
    if (const int latest = first_reader[i]; latest != kNoReader && latest > pieces[i]) {
      const Role preferred = roles[i] == Role::kFree ? Role::kUsesState : roles[i];
      pieces[i] = Suits(latest, preferred) ? latest : latest - 1;
    }
    for (const ValueId id : function.nodes[i].operands) {
      first_reader[id.node] = std::min(first_reader[id.node], pieces[i]);
    }
  }
  return pieces;
}

}  // namespace pullback::internal
