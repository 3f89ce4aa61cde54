#include "cpu/emit/lifetimes.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace pullback::internal::emit {

Lifetimes::Lifetimes(std::span<const Statement> statements, const Assembler& assembler)
    : uses_(statements.size()) {
  std::vector<Open> open;
  for (int at = 0; at < std::ssize(statements); ++at) {
    const Statement& statement = statements[at];
    if (statement.op == Op::kBegin) {
      int first = at;
      while (first > 0 && statements[first - 1].op == Op::kCarry) --first;
      open.push_back({{first, at}});
    }
    if (statement.op == Op::kExitUnless || statement.op == Op::kExitAt) {
      Block& block = open.back().block;
      block.exit = at;
      for (int carry = block.first; carry < block.begin; ++carry) uses_[carry].push_back(at);
    }
    if (statement.op == Op::kEnd) EndBlock(open, at);
    if (statement.op != Op::kLast) NoteOperands(statement, at, open);
  }
  for (auto& [begin, block] : blocks_) MeasurePressure(block, statements, assembler);
}

void Lifetimes::NoteOperands(const Statement& statement, int at, std::vector<Open>& open) {
  const bool hands_on = statement.op == Op::kNext;
  for (const int value : std::span(statement.operands).subspan(hands_on ? 1 : 0)) {
    if (value == codegen::kAbsent) continue;
    hands_on ? open.back().handed_on.push_back(value) : uses_[value].push_back(at);
    if (!open.empty()) open.back().used.push_back(value);
  }
}

void Lifetimes::EndBlock(std::vector<Open>& open, int at) {
  auto [block, used, handed_on] = std::move(open.back());
  open.pop_back();
  block.end = at;
  std::ranges::copy(used, std::back_inserter(block.outer_values));
  absl::flat_hash_set<int> seen;
  std::erase_if(block.outer_values, [&, first = block.first](int value) {
    return value >= first || !seen.insert(value).second;
  });
  for (const int value : handed_on) uses_[value].push_back(at);
  for (const int value : block.outer_values) uses_[value].push_back(at);
  if (!open.empty()) {
    std::ranges::copy(block.outer_values, std::back_inserter(open.back().block.outer_values));
  }
  blocks_.emplace(block.begin, std::move(block));
}

void Lifetimes::MeasurePressure(Block& block, std::span<const Statement> statements,
                                const Assembler& assembler) const {
  std::vector<std::array<int, kBanks>> changes(block.end - block.first + 1);
  for (int value = block.first; value < block.end; ++value) {
    if (uses_[value].empty()) continue;
    const auto bank = static_cast<size_t>(assembler.BankOf(statements[value]));
    ++changes[value - block.first][bank];
    --changes[uses_[value].back() - block.first][bank];
  }
  for (size_t bank = 0; bank < kBanks; ++bank) {
    for (int alive = 0; const auto& change : changes) {
      block.pressure[bank] = std::max(block.pressure[bank], alive += change[bank]);
    }
  }
}

int Lifetimes::NextUse(int value, int position) const {
  const auto next = std::ranges::upper_bound(uses_[value], position);
  return next == uses_[value].end() ? kNever : *next;
}

}  // namespace pullback::internal::emit
