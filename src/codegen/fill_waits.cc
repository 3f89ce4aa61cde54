#include "codegen/fill_waits.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "codegen/costs.h"
#include "codegen/order.h"

namespace pullback::internal::codegen {
namespace {

// A wait of up to this many slots is not worth filling.
constexpr int kHiddenSlots = 8;
constexpr int kFarthestAhead = 400;
// The most values that may be alive because they were computed ahead of their turn.
constexpr int kMostAhead = 12;

bool IsMovable(const Statement& statement) {
  switch (statement.op) {
    case Op::kApply: return !TraitsOf(statement.primitive).costly;
    case Op::kConstant:
    case Op::kRedoIf:
    case Op::kMulAdd:
    case Op::kAtLeast:
    case Op::kAtMost:
    case Op::kScale:
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
    case Op::kShiftLeft:
    case Op::kShiftRight:
    case Op::kBroadcast:
    case Op::kLane:
    case Op::kJoin:
    case Op::kShuffle: return true;
    case Op::kLoad: return !statement.pinned;
    default: return false;
  }
}

class WaitFiller {
 public:
  explicit WaitFiller(std::span<const Statement> statements)
      : statements_(statements),
        users_(statements.size()),
        missing_(statements.size()),
        unused_(statements.size()),
        ready_at_(statements.size()),
        placed_(statements.size()) {
    for (int index = 0; index < std::ssize(statements); ++index) {
      for (const int operand : statements[index].operands) {
        if (operand == kAbsent || statements[operand].op == Op::kConstant) continue;
        users_[operand].push_back(index);
        ++unused_[operand];
        ++missing_[index];
      }
    }
  }

  std::vector<int> Run() && {
    const auto count = static_cast<int>(statements_.size());
    // A constant takes no instruction.
    for (int index = 0; index < count; ++index) {
      if (statements_[index].op == Op::kConstant) Place(index);
    }
    for (int turn = 0, end = 0; turn < count; ++turn) {
      while (end < count &&
             (end <= turn || (end < turn + kFarthestAhead && !IsStructure(statements_[end].op) &&
                              !IsStructure(statements_[turn].op)))) {
        if (missing_[end] == 0 && !placed_[end] && IsMovable(statements_[end])) {
          candidates_.push_back(end);
        }
        end_ = ++end;
      }
      if (placed_[turn]) continue;
      while (ready_at_[turn] > now_ + kHiddenSlots && FillWait(turn)) {
      }
      now_ = std::max(now_, ready_at_[turn] - kHiddenSlots);
      Place(turn);
    }
    return std::move(order_);
  }

 private:
  bool FillWait(int turn) {
    std::erase_if(candidates_, [&](int index) { return placed_[index]; });
    std::erase_if(ahead_, [&](int index) { return index < turn || unused_[index] == 0; });
    int best = kAbsent;
    for (const int index : candidates_) {
      if (index == turn || ready_at_[index] > now_ + kHiddenSlots ||
          (best != kAbsent && index > best)) {
        continue;
      }
      const bool frees = std::ranges::any_of(statements_[index].operands, [&](int operand) {
        return operand > turn && unused_[operand] == 1;
      });
      if (frees || std::ssize(ahead_) < kMostAhead) best = index;
    }
    if (best == kAbsent) return false;
    ahead_.push_back(best);
    Place(best);
    return true;
  }

  void Place(int index) {
    placed_[index] = true;
    order_.push_back(index);
    if (statements_[index].op == Op::kConstant) return;
    const int done = std::max(now_++, ready_at_[index]) + SlotsToWaitFor(statements_[index]);
    for (const int operand : statements_[index].operands) {
      if (operand != kAbsent) --unused_[operand];
    }
    for (const int user : users_[index]) {
      ready_at_[user] = std::max(ready_at_[user], done);
      if (--missing_[user] == 0 && user < end_ && IsMovable(statements_[user])) {
        candidates_.push_back(user);
      }
    }
  }

  std::span<const Statement> statements_;
  std::vector<absl::InlinedVector<int, 3>> users_;
  std::vector<int> missing_;  // Operands that are not placed yet.
  std::vector<int> unused_;   // Uses likewise.
  std::vector<int> ready_at_;
  std::vector<bool> placed_;
  std::vector<int> candidates_;
  std::vector<int> ahead_;
  std::vector<int> order_;
  int end_ = 0;  // Of the statements that may come next.
  int now_ = 0;
};

}  // namespace

void FillWaits(Code& code) {
  code.statements = Renumbered(code.statements, WaitFiller(code.statements).Run());
}

}  // namespace pullback::internal::codegen
