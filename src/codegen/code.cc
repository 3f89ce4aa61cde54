#include "codegen/code.h"

#include <algorithm>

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

}  // namespace

std::vector<double> EstimateCosts(const Code& code) {
  std::vector<double> costs(code.sources.size());
  std::vector<double> runs = {1};
  for (const Statement& statement : code.statements) {
    costs[statement.source] += runs.back() * CostOf(statement);
    if (statement.op == Op::kBegin) {
      runs.push_back(runs.back() * std::max(static_cast<double>(statement.number), 0.5));
    }
    if (statement.op == Op::kEnd) runs.pop_back();
  }
  return costs;
}

}  // namespace pullback::internal::codegen
