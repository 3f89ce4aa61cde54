#include "io/match_names.h"

#include <algorithm>
#include <set>

#include "graph/state_names.h"
#include "graph/stateful.h"

namespace pullback::internal {
namespace {

using Leaves = std::map<std::string, const Node*, std::less<>>;
using Matches = std::map<std::string, std::string>;

// At most one of the two is not empty.
struct Prefixes {
  auto operator<=>(const Prefixes&) const = default;

  std::string in_file;
  std::string in_graph;
};

// The prefix that makes more names agree than any other does, and than none.
Prefixes BestPrefixes(const OfferedTypes& offered, const Leaves& leaves) {
  std::map<Prefixes, int64_t> votes;
  const auto vote = [&](const auto& longer, const auto& shorter, std::string Prefixes::* side) {
    for (const auto& entry : longer) {
      const std::string_view name = entry.first;
      for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
        if (!shorter.contains(name.substr(dot + 1))) continue;
        Prefixes prefixes;
        prefixes.*side = name.substr(0, dot + 1);
        ++votes[prefixes];
      }
    }
  };
  vote(offered, leaves, &Prefixes::in_file);
  vote(leaves, offered, &Prefixes::in_graph);
  Prefixes best;
  int64_t most = std::ranges::count_if(
      offered, [&](const auto& entry) { return leaves.contains(entry.first); });
  for (const auto& [prefixes, count] : votes) {
    if (count >= most) best = count > most ? prefixes : Prefixes();
    most = std::max(most, count);
  }
  return best;
}

// An export does not tell that a module which never runs is tied too, as T5's "shared" is. So a
// tied parameter that the file lacks takes the only tensor of its shape that is left over.
void MatchTiedByShape(const OfferedTypes& offered, const Leaves& leaves, Matches& matches) {
  std::set<std::string> found;
  for (const auto& [stored, own] : matches) found.insert(own);
  for (const auto& [name, leaf] : leaves) {
    if (name == LeafName(*leaf) || found.contains(LeafName(*leaf))) continue;
    std::vector<std::string> left_over;
    for (const auto& [stored, type] : offered) {
      if (type && type->shape == leaf->types[0].shape && !matches.contains(stored) &&
          !IsOptimizerState(stored)) {
        left_over.push_back(stored);
      }
    }
    if (left_over.size() == 1) matches[left_over[0]] = *found.insert(LeafName(*leaf)).first;
  }
}

}  // namespace

Matches MatchNames(const OfferedTypes& offered, const Builder& builder, bool needs_all) {
  Leaves leaves = StateByName(builder);
  std::erase_if(leaves,
                [](const auto& entry) { return IsOptimizerState(LeafName(*entry.second)); });
  const auto [in_file, in_graph] = BestPrefixes(offered, leaves);
  Matches matches;
  for (const auto& [stored, type] : offered) {
    auto leaf = stored.starts_with(in_file) ? leaves.find(in_graph + stored.substr(in_file.size()))
                                            : leaves.end();
    // A head often lies outside the prefix.
    if (leaf == leaves.end()) leaf = leaves.find(stored);
    if (leaf != leaves.end()) matches[stored] = LeafName(*leaf->second);
  }
  if (needs_all) MatchTiedByShape(offered, leaves, matches);
  return matches;
}

}  // namespace pullback::internal
