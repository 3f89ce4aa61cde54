#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "graph/builder.h"
#include "graph/stateful.h"
#include "pullback/io.h"

namespace pullback {
namespace internal {
namespace {

constexpr size_t kMostBoxes = 100;
constexpr const char* kForward = "#dbe9f6";
constexpr const char* kGradient = "#fde0c5";
constexpr const char* kInterface = "#d9f0d3";
constexpr const char* kState = "#eeeeee";
constexpr const char* kStyle = R"(digraph {
graph [fontname="sans-serif" fontsize=11 color="#999999" style=rounded labeljust=l ranksep=0.3 newrank=true]
node [fontname="sans-serif" fontsize=11 shape=box style="filled,rounded" color="#777777" height=0.3]
edge [color="#3573b9" arrowsize=0.6]
)";

using Lines = std::vector<std::string>;
using Scope = std::vector<std::string>;

// Graphviz reads quotes, backslashes and HTML entities in a label.
std::string Label(Lines lines) {
  for (std::string& line : lines) {
    std::ranges::replace_if(line, absl::ascii_iscntrl, ' ');
    line = absl::StrReplaceAll(line, {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
  }
  return Text("label=\"", absl::StrJoin(lines, "\\n"), "\"");
}

// The commonest names, such as "Add x2, Exp".
std::string Commonest(const std::map<std::string, int>& counts) {
  constexpr size_t kMostShown = 4;
  std::vector<std::pair<std::string, int>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), &std::pair<std::string, int>::second);
  Lines shown;
  for (const auto& [name, count] : std::span(sorted).first(std::min(sorted.size(), kMostShown))) {
    shown.push_back(count == 1 ? name : Text(name, " x", count));
  }
  return absl::StrJoin(shown, ", ") + (sorted.size() > kMostShown ? ", ..." : "");
}

class Drawing {
 public:
  explicit Drawing(const Builder& builder) : builder_(builder), nodes_(builder.nodes()) {
    std::vector<ValueId> outputs;
    for (const NamedValue& output : builder.outputs()) outputs.push_back(output.value.id());
    shown_ = outputs.empty() ? std::vector<bool>(nodes_.size(), true) : FindLive(nodes_, outputs);
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Node& node = nodes_[i];
      const bool varies =
          IsNamedLeaf(node) || node.attributes.Has("stream") ||
          std::ranges::any_of(node.operands, [&](ValueId id) { return shown_[id.node]; });
      shown_[i] = shown_[i] && varies && !node.retired;
      // In a file each node has a name of its own after its scope.
      Scope& scope =
          scopes_.emplace_back(absl::StrSplit(node.origin->label, '/', absl::SkipEmpty()));
      const auto named = builder.names().find(node.origin->label);
      if (named != builder.names().end() && !scope.empty() &&
          (IsNamedLeaf(node) || !node.origin->derivative ||
           std::cmp_equal(named->second.node, i))) {
        scope.pop_back();
      }
      deepest_ = std::max(deepest_, static_cast<int>(scope.size()));
    }
  }

  std::string ToDot(std::optional<int> depth) {
    Collapse(depth.value_or(deepest_ + 1));
    for (int next = deepest_; !depth && next >= 1 && boxes_.size() > kMostBoxes; --next) {
      Collapse(next);
    }
    return Text(kStyle, Clusters(), Edges(), "}\n");
  }

 private:
  struct Box {
    Scope cluster;
    std::string scope_name;  // Empty if it is a single node.
    std::vector<int> nodes;
  };

  static bool IsNamedLeaf(const Node& node) {
    return node.op->primitive == Primitive::kInput || IsStateful(node.op->primitive);
  }

  void Collapse(int depth) {
    boxes_.clear();
    box_of_.assign(nodes_.size(), -1);
    std::map<std::pair<Scope, bool>, int> by_scope;
    const auto place = [&](int node, int box) {
      boxes_[box_of_[node] = box].nodes.push_back(node);
    };
    const auto new_box = [&](Box box) {
      return boxes_.push_back(std::move(box)), static_cast<int>(boxes_.size()) - 1;
    };
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      if (!shown_[i] || IsStateful(nodes_[i].op->primitive)) continue;
      if (const Scope& scope = scopes_[i]; std::ssize(scope) < depth || IsNamedLeaf(nodes_[i])) {
        place(i, new_box({std::ssize(scope) < depth ? scope : Scope()}));
      } else {
        const auto [entry, is_new] = by_scope.try_emplace(
            {Scope(scope.begin(), scope.begin() + depth), nodes_[i].origin->derivative});
        if (is_new) {
          entry->second =
              new_box({Scope(scope.begin(), scope.begin() + depth - 1), scope[depth - 1]});
        }
        place(i, entry->second);
      }
      // A parameter goes with its first use.
      for (const ValueId id : nodes_[i].operands) {
        if (shown_[id.node] && box_of_[id.node] < 0) {
          place(id.node, depth <= deepest_ ? box_of_[i] : new_box({boxes_[box_of_[i]].cluster}));
        }
      }
    }
  }

  std::string Attributes(const Box& box) const {
    const Node& first = nodes_[box.nodes[0]];
    if (IsNamedLeaf(first)) {
      return Text(Label({LeafName(first), first.types[0].ToString()}), " fillcolor=\"",
                  IsStateful(first.op->primitive) ? kState : kInterface, "\"");
    }
    std::map<std::string, int> ops;
    Dim weights = 0;
    int last = 0;
    for (const int node : box.nodes) {
      if (IsNamedLeaf(nodes_[node])) weights = weights + ElementCount(nodes_[node].types[0].shape);
      if (!IsNamedLeaf(nodes_[node])) ++ops[nodes_[last = node].op->name];
    }
    Lines lines = {Commonest(ops), ToString(nodes_[last].types[0].shape) +
                                       (weights == 0 ? "" : Text(", ", weights, " weights"))};
    if (!box.scope_name.empty()) lines.insert(lines.begin(), box.scope_name);
    return Text(Label(lines), " fillcolor=\"", first.origin->derivative ? kGradient : kForward,
                "\"");
  }

  // The gradient of a scope is a cluster of its own, since it runs long after the scope.
  std::string Clusters() const {
    std::multimap<std::pair<bool, Scope>, size_t> sorted;
    for (size_t i = 0; i < boxes_.size(); ++i) {
      sorted.emplace(std::pair(nodes_[boxes_[i].nodes[0]].origin->derivative, boxes_[i].cluster),
                     i);
    }
    std::string text;
    Scope open;
    bool in_gradient = false;
    for (const auto& [key, index] : sorted) {
      const auto& [gradient, scope] = key;
      const size_t shared = std::exchange(in_gradient, gradient) != gradient
                                ? 0
                                : std::ranges::mismatch(open, scope).in1 - open.begin();
      for (; open.size() > shared; open.pop_back()) text += "}\n";
      while (open.size() < scope.size()) {
        open.push_back(scope[open.size()]);
        text += Text("subgraph cluster_", index, "_", open.size(), " { ",
                     Label({gradient ? "gradient of " + open.back() : open.back()}), "\n");
      }
      text += Text("n", index, " [", Attributes(boxes_[index]), "]\n");
    }
    return text + std::string(open.size(), '}');
  }

  // What the backward pass reads from the forward one is faint, and a large picture leaves it out.
  std::string Edges() const {
    std::set<std::pair<int, int>> edges;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const ValueId id : nodes_[i].operands) {
        if (box_of_[i] >= 0 && box_of_[id.node] >= 0 && box_of_[i] != box_of_[id.node]) {
          edges.emplace(box_of_[id.node], box_of_[i]);
        }
      }
    }
    const auto is_gradient = [&](int box) {
      return nodes_[boxes_[box].nodes[0]].origin->derivative;
    };
    std::string text;
    for (const auto& [from, to] : edges) {
      if (is_gradient(to) && !is_gradient(from) && boxes_.size() > kMostBoxes / 3) continue;
      const char* style =
          is_gradient(from) ? " [color=\"#d9730d\"]" : " [color=\"#00000018\" constraint=false]";
      text += Text("n", from, " -> n", to, is_gradient(to) ? style : "", "\n");
    }
    for (int i = 0; const auto& [name, value] : builder_.outputs()) {
      const int box = box_of_[value.id().node];
      if (box >= 0 && is_gradient(box) && builder_.outputs().size() > kMostBoxes / 5) continue;
      text += Text("out", ++i, " [", Label({name, TypeOf(value).ToString()}), " fillcolor=\"",
                   kInterface, "\"]\n");
      if (box >= 0) text += Text("n", box, " -> out", i, "\n");
    }
    return text;
  }

  const Builder& builder_;
  const std::deque<Node>& nodes_;
  std::vector<bool> shown_;
  std::vector<Scope> scopes_;
  int deepest_ = 0;
  std::vector<Box> boxes_;
  std::vector<int> box_of_;
};

}  // namespace
}  // namespace internal

std::string ToDot(const Graph& graph, const DrawOptions& options) {
  return internal::Drawing(graph.builder())
      .ToDot(options.depth ? std::optional(std::max(*options.depth, 1)) : std::nullopt);
}

std::string ToDot(const PlanSummary& plan) {
  using internal::Text;
  std::string text = internal::kStyle;
  for (int index = 0; const GroupSummary& group : plan.groups) {
    std::map<std::string, int> ops;
    for (const std::string& op : group.ops) ++ops[op];
    text += Text(
        "n", index, " [",
        internal::Label(
            {Text("group ", index, ", stage ", group.stage, ", on ", group.runs_on),
             internal::Commonest(ops),
             Text(group.rows, " rows in tiles of ", group.tile_rows, ", ", group.tasks, " tasks")}),
        " fillcolor=\"", internal::kForward, "\"]\n");
    for (const int read : group.reads) text += Text("n", read, " -> n", index, "\n");
    ++index;
  }
  return text + "}\n";
}

}  // namespace pullback
