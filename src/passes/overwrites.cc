#include "passes/overwrites.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "graph/control_flow.h"
#include "ops/array/update_rows.h"
#include "passes/reorder_nodes.h"

namespace pullback::internal {
namespace {

bool IsTable(const Type& type) { return ElementCount(type.shape).size() > kLargestRewritten; }

const Function& SubgraphOf(const Node& node, const char* name) {
  return *node.attributes.Get<FunctionPtr>(name);
}

// For each result, the argument that it is made of by overwrites alone.
std::vector<std::optional<size_t>> ArgumentsBehind(const Function& function) {
  absl::flat_hash_map<ValueId, size_t> arguments;
  const auto pass_on = [&](ValueId from, ValueId to) {
    if (const auto known = arguments.find(from); known != arguments.end()) {
      arguments.emplace(to, size_t{known->second});
    }
  };
  for (int index = 0; index < std::ssize(function.nodes); ++index) {
    const Node& node = function.nodes[index];
    if (index < function.argument_count && IsTable(node.types[0])) arguments[{index}] = index;
    if (KeepsOrder(function, node)) pass_on(node.operands[0], {index});
    for (const auto [operand, result] : OverwritesOf(node)) {
      pass_on(node.operands[operand], {index, static_cast<int>(result)});
    }
  }
  std::vector<std::optional<size_t>> behind;
  for (const ValueId id : function.results) {
    behind.push_back(arguments.contains(id) ? std::optional(arguments.at(id)) : std::nullopt);
  }
  return behind;
}

Overwrites OverwritesOfLoop(const Node& node) {
  const auto behind = ArgumentsBehind(SubgraphOf(node, "body"));
  Overwrites overwrites;
  for (size_t carry = 0; carry < CarryCount(*node.op, node.attributes, node.types); ++carry) {
    if (behind[carry] == carry) overwrites.push_back({carry, carry});
  }
  return overwrites;
}

Overwrites OverwritesOfCond(const Node& node) {
  const auto otherwise = ArgumentsBehind(SubgraphOf(node, "else"));
  Overwrites overwrites;
  for (const auto [argument, result] : OverwritesOf(SubgraphOf(node, "then"))) {
    if (otherwise[result] == argument) overwrites.push_back({argument + 1, result});
  }
  return overwrites;
}

// Takes the first node whose operands are there, but lets one that overwrites wait for readers.
class Scheduler {
 public:
  explicit Scheduler(const Function& function)
      : nodes_(function.nodes), viewed_(function), users_(nodes_.size()) {
    for (int index = 0; const Node& node : nodes_) {
      missing_.push_back(node.operands.size());
      if (node.operands.empty()) ready_.insert(index);
      for (const ValueId id : node.operands) {
        users_[id.node].push_back(index);
        ++tables_[viewed_(id)].reads_left;
      }
      ++index;
    }
  }

  std::vector<int> Run() && {
    while (order_.size() < nodes_.size()) {
      const bool gives_up = ready_.empty();
      std::set<int>& candidates = gives_up ? waiting_ : ready_;
      const int index = candidates.extract(candidates.begin()).value();
      if (gives_up || !Waits(index)) Place(index);
    }
    return std::move(order_);
  }

 private:
  struct Table {
    int reads_left = 0;
    std::vector<int> waiting;
  };

  bool Waits(int index) {
    for (const Overwrite& overwrite : OverwritesOf(nodes_[index])) {
      Table& table = tables_[viewed_(nodes_[index].operands[overwrite.operand])];
      if (table.reads_left == 1) continue;
      table.waiting.push_back(index);
      waiting_.insert(index);
      return true;
    }
    return false;
  }

  void Place(int index) {
    order_.push_back(index);
    for (const int user : users_[index]) {
      if (--missing_[user] == 0) ready_.insert(user);
    }
    for (const ValueId id : nodes_[index].operands) {
      Table& table = tables_[viewed_(id)];
      if (--table.reads_left != 1) continue;
      for (const int waiter : table.waiting) {
        if (waiting_.erase(waiter) > 0) ready_.insert(waiter);
      }
    }
  }

  const std::vector<Node>& nodes_;
  ViewedValues viewed_;
  std::vector<std::vector<int>> users_;
  std::vector<size_t> missing_;  // Operands that are not placed yet.
  absl::flat_hash_map<ValueId, Table> tables_;
  std::set<int> ready_;
  std::set<int> waiting_;
  std::vector<int> order_;
};

}  // namespace

Overwrites OverwritesOf(const Node& node) {
  if (node.op->Has(Trait::kUpdatesRows)) return {{0, 0}};
  const Primitive primitive = node.op->primitive;
  const bool is_outlined = primitive == Primitive::kNone;
  if ((!is_outlined && !IsControlFlow(primitive)) || std::ranges::none_of(node.types, IsTable)) {
    return {};
  }
  if (is_outlined) return OverwritesOf(SubgraphOf(node, "body"));
  return primitive == Primitive::kCond ? OverwritesOfCond(node) : OverwritesOfLoop(node);
}

Overwrites OverwritesOf(const Function& function) {
  Overwrites overwrites;
  for (size_t result = 0; const std::optional<size_t> argument : ArgumentsBehind(function)) {
    if (argument && std::ranges::count(overwrites, *argument, &Overwrite::operand) == 0) {
      overwrites.push_back({*argument, result});
    }
    ++result;
  }
  return overwrites;
}

Overwrites OverwritesWithin(const Node& node, const Function& subgraph) {
  const bool is_cond = node.op->primitive == Primitive::kCond;
  if (!is_cond && &subgraph != &SubgraphOf(node, "body")) return {};
  Overwrites overwrites = OverwritesOf(node);
  for (Overwrite& overwrite : overwrites) overwrite.operand -= is_cond ? 1 : 0;
  return overwrites;
}

const Overwrite* FindOverwrite(std::span<const Overwrite> overwrites, size_t result) {
  const auto found = std::ranges::find(overwrites, result, &Overwrite::result);
  return found == overwrites.end() ? nullptr : &*found;
}

bool KeepsOrder(const Function& function, const Node& node) {
  return node.op->primitive == Primitive::kReshape ||
         (node.op->primitive == Primitive::kBroadcast &&
          ElementCount(node.types[0].shape) ==
              ElementCount(function.TypeOf(node.operands[0]).shape));
}

ViewedValues::ViewedValues(const Function& function) {
  viewed_.reserve(function.nodes.size());
  for (const Node& node : function.nodes) {
    viewed_.push_back(IsView(node.op->primitive) ? (*this)(node.operands[0]) : ValueId{-1});
  }
}

void ReadBeforeOverwriting(Function& function) {
  const auto overwrites = [](const Node& node) { return !OverwritesOf(node).empty(); };
  if (std::ranges::any_of(function.nodes, overwrites)) {
    ReorderNodes(function, Scheduler(function).Run());
  }
}

}  // namespace pullback::internal
