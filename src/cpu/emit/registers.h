// The register allocator. It works in one pass, and when it runs out gives up the register whose
// value is needed latest.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "cpu/emit/lifetimes.h"

namespace pullback::internal::emit {

class Registers {
 public:
  // Which values were in registers at some point, and which carries were in the frame.
  struct Snapshot {
    std::vector<std::pair<int, int>> held;  // Values and their registers.
    std::vector<int> stored_carries;
  };

  Registers(const codegen::Code& code, const Lifetimes& lifetimes, Assembler& assembler);

  // Starts on the next statement.
  void MoveTo(int position);

  // These keep the value in its register until the statement's result is defined.
  int InRegister(int value);
  // Leaves it in memory, unless it is needed again soon.
  Operand Anywhere(int value);
  Memory InMemory(int value);
  bool IsInRegister(int value) const { return places_[value].reg != kNoRegister; }

  // A register for the current statement's result, after it has taken its operands. It is that of
  // the last operand which is no longer needed, if there is one.
  int Define();
  void DefineAsCopy();
  void Release(int value);
  // Of the current statement, for one that has no result.
  void ReleaseOperands();
  // Before a call.
  void EmptyAll();

  // For code off the usual path, which has to leave the registers as it found them.
  Snapshot Held() const;
  void AroundCall(const Snapshot& snapshot, absl::FunctionRef<void()> call);

  Snapshot EnterBlock(const Lifetimes::Block& block);
  Snapshot Take(const Lifetimes::Block& block) const;
  // Puts the block's next carries and the outer values where the snapshot has them.
  void Reconcile(const Lifetimes::Block& block, const Snapshot& wanted);
  // Goes on from the block's exit, and hands its carries to the Last statements after it.
  void LeaveBlock(const Lifetimes::Block& block, const Snapshot& at_exit);

  int64_t frame_bytes() const { return frame_bytes_ + saved_bytes_; }

 private:
  struct Place {
    int reg = kNoRegister;
    int64_t slot = 0;     // In the frame. 0 means none.
    bool stored = false;  // Whether the slot holds the value.
  };

  const Statement& At(int value) const { return code_.statements[value]; }
  size_t BankOf(int value) const { return static_cast<size_t>(assembler_.BankOf(At(value))); }
  bool NeedsWideSlot(int value) const {
    return At(value).form == Form::kVector && assembler_.BankOf(At(value)) == Bank::kVectors;
  }
  int& Holder(int value, int reg) { return holders_[BankOf(value)][reg]; }
  int FreeRegister(size_t bank) const;
  int Claim(int value);
  void Assign(int value, int reg);
  void Drop(int value);
  Memory Slot(int value);
  void MoveRegisters(std::vector<std::pair<int, int>> moves);

  const codegen::Code& code_;
  const Lifetimes& lifetimes_;
  Assembler& assembler_;
  int position_ = 0;
  std::vector<Place> places_;
  std::array<std::array<int, 32>, kBanks> holders_;
  std::array<uint32_t, kBanks> locked_ = {};
  std::array<std::vector<int64_t>, 2> free_slots_;  // For scalars and for vectors.
  int64_t frame_bytes_ = kFrameHeaderBytes;
  int64_t saved_bytes_ = 0;
};

}  // namespace pullback::internal::emit
