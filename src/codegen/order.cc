#include "codegen/order.h"

#include <algorithm>

namespace pullback::internal::codegen {
namespace {

// Those that keep an order, but matter only if something uses them or their carry.
bool IsOptional(Op op) {
  return op == Op::kCarry || op == Op::kNext || op == Op::kLast || op == Op::kPin ||
         op == Op::kLoad || op == Op::kLoadFlags;
}

std::vector<bool> FindNeeded(std::span<const Statement> statements, std::span<const int> effects,
                             const Fillers& fillers) {
  std::vector<bool> fills(statements.size());
  for (const auto& [pin, stores] : fillers) {
    for (const int store : stores) fills[store] = true;
  }
  std::vector<int> next_of(statements.size(), kAbsent);
  std::vector<int> pending;
  for (const int index : effects) {
    if (statements[index].op == Op::kNext) next_of[statements[index].operands[0]] = index;
    if (!IsOptional(statements[index].op) && !fills[index]) pending.push_back(index);
  }
  std::vector<bool> needed(statements.size());
  while (!pending.empty()) {
    const int index = pending.back();
    pending.pop_back();
    if (index == kAbsent || needed[index]) continue;
    needed[index] = true;
    pending.push_back(next_of[index]);
    if (statements[index].op == Op::kPin && fillers.contains(index)) {
      std::ranges::copy(fillers.at(index), std::back_inserter(pending));
    }
    std::ranges::copy(statements[index].operands, std::back_inserter(pending));
  }
  return needed;
}

}  // namespace

std::vector<Statement> Order(std::span<const Statement> statements, std::span<const int> effects,
                             std::span<const int> depths, const Fillers& fillers) {
  const std::vector<bool> needed = FindNeeded(statements, effects, fillers);
  // A block joins the one around it when it ends, so what moves out of it comes before it.
  std::vector<std::vector<int>> open(*std::ranges::max_element(depths) + 1);
  std::vector<std::vector<int>> nexts(open.size());
  std::vector<bool> placed(statements.size());
  std::vector<int> path;
  const auto is_missing = [&](int operand) { return operand != kAbsent && !placed[operand]; };
  const auto place_operands = [&](int effect) {
    path = {effect};
    while (true) {
      const auto& operands = statements[path.back()].operands;
      if (const auto missing = std::ranges::find_if(operands, is_missing);
          missing != operands.end()) {
        path.push_back(*missing);
        continue;
      }
      placed[path.back()] = true;
      if (path.size() == 1) return;
      open[depths[path.back()]].push_back(path.back());
      path.pop_back();
    }
  };
  for (const int effect : effects) {
    if (!needed[effect]) continue;
    place_operands(effect);
    const int depth = depths[effect];
    const Op op = statements[effect].op;
    if (op == Op::kEnd) {
      std::ranges::copy(std::exchange(nexts[depth], {}), std::back_inserter(open[depth]));
    }
    (op == Op::kNext ? nexts : open)[depth].push_back(effect);
    if (op == Op::kEnd) {
      std::ranges::copy(std::exchange(open[depth], {}), std::back_inserter(open[depth - 1]));
    }
  }

  return Renumbered(statements, open[0]);
}

std::vector<Statement> Renumbered(std::span<const Statement> statements,
                                  std::span<const int> order) {
  std::vector<int> position(statements.size());
  std::vector<Statement> ordered;
  ordered.reserve(order.size());
  for (const int index : order) {
    position[index] = static_cast<int>(ordered.size());
    for (int& operand : ordered.emplace_back(statements[index]).operands) {
      if (operand != kAbsent) operand = position[operand];
    }
  }
  return ordered;
}

}  // namespace pullback::internal::codegen
