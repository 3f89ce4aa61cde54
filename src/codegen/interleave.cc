#include "codegen/interleave.h"

#include <algorithm>

#include "codegen/order.h"

namespace pullback::internal::codegen {
namespace {

// Calls visit(first, end) for each run of statements between those that make up blocks.
void ForEachRun(std::span<const Statement> statements, absl::FunctionRef<void(int, int)> visit) {
  for (int first = 0, end = 0; first < std::ssize(statements); first = ++end) {
    while (end < std::ssize(statements) && !IsStructure(statements[end].op)) ++end;
    visit(first, end);
  }
}

}  // namespace

int StrandsWanted(const Code& code) {
  constexpr int kStartedPerCycle = 3;
  // The iterations of a shorter body overlap anyway, and a longer one would leave the cache.
  constexpr int kFewestStatements = 24;
  constexpr int kMostStatements = 6000;
  int longest = 1;
  int cycles = 0;
  std::vector<int> done_at(code.statements.size());
  ForEachRun(code.statements, [&](int first, int end) {
    if (first == 0 || code.statements[first - 1].op != Op::kExitAt || end - first <= longest) {
      return;
    }
    longest = end - first;
    cycles = 0;
    for (int index = first; index < end; ++index) {
      const Statement& statement = code.statements[index];
      for (const int operand : statement.operands) {
        if (operand >= first) done_at[index] = std::max(done_at[index], done_at[operand]);
      }
      done_at[index] +=
          statement.primitive == Primitive::kDiv || statement.primitive == Primitive::kSqrt ? 14
                                                                                            : 3;
      cycles = std::max(cycles, done_at[index]);
    }
  });
  return longest < kFewestStatements
             ? 1
             : std::max(std::min(kStartedPerCycle * cycles, kMostStatements) / longest, 1);
}

void Interleave(Code& code) {
  const std::vector<Statement>& statements = code.statements;
  std::vector<int> order;
  std::vector<bool> placed(statements.size());
  const auto place = [&](int index) {
    placed[index] = true;
    order.push_back(index);
  };
  const auto is_ready = [&](int index) {
    return std::ranges::all_of(statements[index].operands,
                               [&](int operand) { return operand == kAbsent || placed[operand]; });
  };
  ForEachRun(statements, [&](int first, int end) {
    std::vector<std::vector<int>> strands;  // Each from its last statement to its first.
    for (int index = end; index-- > first;) {
      const size_t strand = statements[index].strand;
      strands.resize(std::max(strands.size(), strand + 1));
      strands[strand].push_back(index);
    }
    while (std::ssize(order) < end) {
      for (std::vector<int>& strand : strands) {
        if (strand.empty() || !is_ready(strand.back())) continue;
        place(strand.back());
        strand.pop_back();
      }
    }
    if (end < std::ssize(statements)) place(end);
  });
  code.statements = Renumbered(statements, order);
}

}  // namespace pullback::internal::codegen
