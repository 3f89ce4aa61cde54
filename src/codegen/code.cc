#include "codegen/code.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"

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

std::string_view NameOf(Op op) {
  switch (op) {
    case Op::kConstant: return "constant";
    case Op::kArguments: return "arguments";
    case Op::kApply: return "apply";
    case Op::kDraw: return "draw";
    case Op::kRedoIf: return "redo_if";
    case Op::kMulAdd: return "mul_add";
    case Op::kAtLeast: return "at_least";
    case Op::kAtMost: return "at_most";
    case Op::kScale: return "scale";
    case Op::kAnd: return "and";
    case Op::kOr: return "or";
    case Op::kXor: return "xor";
    case Op::kShiftLeft: return "shift_left";
    case Op::kShiftRight: return "shift_right";
    case Op::kBroadcast: return "broadcast";
    case Op::kLane: return "lane";
    case Op::kJoin: return "join";
    case Op::kShuffle: return "shuffle";
    case Op::kAdvance: return "advance";
    case Op::kTimes: return "times";
    case Op::kLoad: return "load";
    case Op::kStore: return "store";
    case Op::kLoadFlags: return "load_flags";
    case Op::kStoreFlags: return "store_flags";
    case Op::kPin: return "pin";
    case Op::kFailIf: return "fail_if";
    case Op::kPoll: return "poll";
    case Op::kCarry: return "carry";
    case Op::kBegin: return "begin";
    case Op::kExitUnless: return "exit_unless";
    case Op::kExitAt: return "exit_at";
    case Op::kNext: return "next";
    case Op::kEnd: return "end";
    case Op::kLast: return "last";
  }
  return {};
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

std::string ToString(const Code& code) {
  std::string text;
  for (int index = 0; const Statement& statement : code.statements) {
    absl::StrAppend(&text, "%", index++, " ", Text(NameOf(statement.op)));
    if (statement.op == Op::kApply) {
      absl::StrAppend(&text, ".", static_cast<int>(statement.primitive));
    }
    if (statement.form == Form::kScalar) text += Text(" ", statement.dtype);
    if (statement.form == Form::kVector) text += Text(" ", statement.dtype, "[]");
    for (const int operand : statement.operands) {
      if (operand != kAbsent) absl::StrAppend(&text, " %", operand);
    }
    if (statement.number != 0) absl::StrAppend(&text, " ", statement.number);
    text += Text("  # ", code.sources[statement.source].name, "\n");
  }
  return text;
}

}  // namespace pullback::internal::codegen
