#include "codegen/costs.h"

#include <algorithm>
#include <numeric>

namespace pullback::internal::codegen {
namespace {

double CostOf(const Statement& statement) {
  using enum Primitive;
  constexpr double kCall = 150;
  switch (statement.op) {
    case Op::kConstant:
    case Op::kLast: return 0;
    case Op::kDraw: return kCall * statement.active;
    // Moves between lanes take few instructions, but keep others waiting.
    case Op::kLane:
    case Op::kJoin:
    case Op::kShuffle: return 2;
    case Op::kApply:
      if (TraitsOf(statement.primitive).costly) return kCall * statement.active;
      return statement.primitive == kDiv || statement.primitive == kSqrt ? 12 : 1;
    default: return 1;
  }
}

// Keeps how often each open block runs.
void CountRuns(const Statement& statement, std::vector<double>& runs) {
  if (statement.op == Op::kBegin) {
    runs.push_back(runs.back() * std::max(static_cast<double>(statement.number), 0.5));
  }
  if (statement.op == Op::kEnd) runs.pop_back();
}

}  // namespace

int SlotsToWaitFor(const Statement& statement) {
  using enum Primitive;
  if (statement.op == Op::kConstant || IsStructure(statement.op)) return 0;
  if (statement.op == Op::kLane) return kSlotsPerCycle * (statement.form == Form::kScalar ? 5 : 10);
  return kSlotsPerCycle * (statement.primitive == kDiv || statement.primitive == kSqrt ? 15 : 3);
}

std::vector<double> EstimateCosts(const Code& code) {
  std::vector<double> costs(code.sources.size());
  std::vector<double> runs = {1};
  for (const Statement& statement : code.statements) {
    costs[statement.source] += runs.back() * CostOf(statement);
    CountRuns(statement, runs);
  }
  return costs;
}

double EstimateTime(const Code& code) {
  double waits = 0;
  std::vector<double> runs = {1};
  std::vector<int> ready(code.statements.size());
  int longest = 0;
  for (int index = 0, first = 0; const Statement& statement : code.statements) {
    if (statement.op == Op::kBegin || statement.op == Op::kEnd) {
      waits += runs.back() * std::exchange(longest, 0);
      first = index;
      CountRuns(statement, runs);
    }
    for (const int operand : statement.operands) {
      if (operand > first) ready[index] = std::max(ready[index], ready[operand]);
    }
    longest = std::max(longest, ready[index++] += SlotsToWaitFor(statement));
  }
  const std::vector<double> costs = EstimateCosts(code);
  return std::reduce(costs.begin(), costs.end()) + waits + longest;
}

}  // namespace pullback::internal::codegen
