#include "cpu/emit/registers.h"

#include <algorithm>

#include "base/round_up.h"

namespace pullback::internal::emit {

using codegen::kAbsent;

Registers::Registers(const codegen::Code& code, const Lifetimes& lifetimes, Assembler& assembler)
    : code_(code), lifetimes_(lifetimes), assembler_(assembler), places_(code.statements.size()) {
  for (auto& bank : holders_) bank.fill(kAbsent);
}

void Registers::MoveTo(int position) {
  // A result that nothing uses, such as a carry that only its own loop needed.
  if (places_[position_].reg != kNoRegister && At(position_).op != Op::kCarry &&
      lifetimes_.NextUse(position_, position_) == Lifetimes::kNever) {
    Release(position_);
  }
  position_ = position;
  locked_ = {};
}

Memory Registers::Slot(int value) {
  Place& place = places_[value];
  if (place.slot == 0) {
    const bool is_vector = NeedsWideSlot(value);
    std::vector<int64_t>& free = free_slots_[is_vector ? 1 : 0];
    if (free.empty()) {
      frame_bytes_ += kWidestVector;
      const int64_t size = is_vector ? kWidestVector : 8;
      for (int64_t back = size; back <= kWidestVector; back += size) {
        free.push_back(frame_bytes_ - back);
      }
    }
    place.slot = free.back();
    free.pop_back();
  }
  return {kFrame, place.slot};
}

Memory Registers::InMemory(int value) {
  const Statement& statement = At(value);
  if (statement.op == Op::kConstant) {
    codegen::LaneBits bits;
    bits.fill(statement.number);
    return assembler_.Constant(
        statement, statement.form == Form::kVector ? code_.lane_bits[statement.number] : bits);
  }
  if (!std::exchange(places_[value].stored, true)) {
    assembler_.Spill(statement, places_[value].reg, Slot(value));
  }
  return Slot(value);
}

void Registers::Assign(int value, int reg) {
  places_[value].reg = reg;
  Holder(value, reg) = value;
}

void Registers::Drop(int value) {
  if (IsInRegister(value)) Holder(value, std::exchange(places_[value].reg, kNoRegister)) = kAbsent;
}

// A carry's slot is written again at the end of its block, so it is never given to another.
void Registers::Release(int value) {
  Drop(value);
  if (At(value).op == Op::kCarry || places_[value].slot == 0) return;
  const bool is_vector = NeedsWideSlot(value);
  free_slots_[is_vector ? 1 : 0].push_back(std::exchange(places_[value].slot, 0));
}

int Registers::FreeRegister(size_t bank) const {
  for (const int reg : assembler_.Registers(static_cast<Bank>(bank))) {
    if (holders_[bank][reg] == kAbsent) return reg;
  }
  return kNoRegister;
}

int Registers::Claim(int value) {
  const size_t bank = BankOf(value);
  int chosen = FreeRegister(bank);
  if (chosen == kNoRegister) {
    int64_t farthest = -1;
    for (const int reg : assembler_.Registers(static_cast<Bank>(bank))) {
      if ((locked_[bank] >> reg & 1) != 0) continue;
      const int held = holders_[bank][reg];
      // One that is in memory already costs no store.
      const bool clean = places_[held].stored || At(held).op == Op::kConstant;
      const int64_t distance =
          int64_t{lifetimes_.NextUse(held, position_ - 1) - position_} * (clean ? 2 : 1);
      if (distance > farthest) std::tie(farthest, chosen) = std::pair(distance, reg);
    }
    InMemory(holders_[bank][chosen]);
    Drop(holders_[bank][chosen]);
  }
  Assign(value, chosen);
  return chosen;
}

int Registers::InRegister(int value) {
  if (!IsInRegister(value)) {
    const Memory from = InMemory(value);
    assembler_.Fetch(At(value), Claim(value), from);
  }
  locked_[BankOf(value)] |= 1U << places_[value].reg;
  return places_[value].reg;
}

Operand Registers::Anywhere(int value) {
  constexpr int kSoon = 12;
  const bool soon = lifetimes_.NextUse(value, position_) - position_ <= kSoon;
  if (IsInRegister(value) || soon) return {InRegister(value)};
  return {.memory = InMemory(value)};
}

void Registers::ReleaseOperands() {
  for (const int value : At(position_).operands) {
    if (value != kAbsent && lifetimes_.NextUse(value, position_) == Lifetimes::kNever) {
      Release(value);
    }
  }
}

int Registers::Define() {
  int reused = kNoRegister;
  for (const int value : At(position_).operands) {
    if (value != kAbsent && IsInRegister(value) && BankOf(value) == BankOf(position_) &&
        lifetimes_.NextUse(value, position_) == Lifetimes::kNever) {
      reused = places_[value].reg;
    }
  }
  // Whatever has to make room is stored while the operands' slots are still theirs.
  if (reused == kNoRegister) reused = Claim(position_);
  ReleaseOperands();
  Assign(position_, reused);
  return reused;
}

Registers::Snapshot Registers::Held() const {
  Snapshot snapshot;
  for (const auto& bank : holders_) {
    for (const int value : bank) {
      if (value != kAbsent) snapshot.held.emplace_back(value, places_[value].reg);
    }
  }
  return snapshot;
}

void Registers::EmptyAll() {
  for (const auto& [value, reg] : Held().held) {
    InMemory(value);
    Drop(value);
  }
  locked_ = {};
}

// All slots have been given out by the time that such code is written, so it uses what lies beyond.
void Registers::AroundCall(const Snapshot& snapshot, absl::FunctionRef<void()> call) {
  const auto each = [&](auto transfer) {
    int64_t end = frame_bytes_;
    for (const auto& [value, reg] : snapshot.held) {
      const int64_t size = NeedsWideSlot(value) ? kWidestVector : 8;
      end = RoundUp(end, size) + size;
      (assembler_.*transfer)(At(value), reg, {kFrame, end - size});
    }
    saved_bytes_ = std::max(saved_bytes_, RoundUp(end - frame_bytes_, kWidestVector));
  };
  each(&Assembler::Spill);
  call();
  each(&Assembler::Fetch);
}

void Registers::DefineAsCopy() {
  const int first = InRegister(At(position_).operands[0]);
  assembler_.Move(At(position_), Define(), first);
}

// Every outer value gets a copy in memory, so that inside the block giving up its register costs
// nothing, on whichever path. A loop starts with as many of those it uses as its own values leave
// room for.
Registers::Snapshot Registers::EnterBlock(const Lifetimes::Block& block) {
  const bool is_loop = At(block.begin).number > 0;
  std::array<int, kBanks> room;
  std::array<int, kBanks> for_carries;
  for (size_t bank = 0; bank < kBanks; ++bank) {
    const auto count = static_cast<int>(assembler_.Registers(static_cast<Bank>(bank)).size());
    room[bank] = count - block.pressure[bank] - 1;
    for_carries[bank] = block.pressure[bank] > count ? count / 2 : count;
  }
  std::vector<int> kept;
  std::ranges::copy_if(block.outer_values, std::back_inserter(kept),
                       [&](int value) { return room[BankOf(value)]-- > 0; });
  for (const auto& [value, reg] : Held().held) {
    const bool is_carry = value >= block.first;
    const bool stays = is_carry ? for_carries[BankOf(value)]-- > 0
                                : !is_loop || std::ranges::count(kept, value) > 0;
    if (!is_carry || !stays) InMemory(value);
    if (!stays) Drop(value);
    if (is_carry && stays) places_[value].stored = false;
  }
  for (const int value : kept) {
    if (is_loop) InRegister(value);
  }
  return Take(block);
}

Registers::Snapshot Registers::Take(const Lifetimes::Block& block) const {
  Snapshot snapshot = Held();
  std::erase_if(snapshot.held, [&](const auto& held) { return held.first > block.begin; });
  for (int carry = block.first; carry < block.begin; ++carry) {
    if (!IsInRegister(carry)) snapshot.stored_carries.push_back(carry);
  }
  return snapshot;
}

// Each is a value and the register that it has to get to.
void Registers::MoveRegisters(std::vector<std::pair<int, int>> moves) {
  std::erase_if(moves, [&](const auto& move) { return places_[move.first].reg == move.second; });
  while (!moves.empty()) {
    const auto ready = std::ranges::find_if(moves, [&](const auto& move) {
      return std::ranges::none_of(moves, [&](const auto& other) {
        return BankOf(other.first) == BankOf(move.first) && places_[other.first].reg == move.second;
      });
    });
    // What remains goes round in circles, one of which the spare register opens.
    const int value = (ready == moves.end() ? moves.begin() : ready)->first;
    const int to =
        ready == moves.end() ? assembler_.Spare(assembler_.BankOf(At(value))) : ready->second;
    assembler_.Move(At(value), to, places_[value].reg);
    if (ready == moves.end()) {
      places_[value].reg = to;
    } else {
      moves.erase(ready);
    }
  }
}

void Registers::Reconcile(const Lifetimes::Block& block, const Snapshot& wanted) {
  absl::flat_hash_map<int, int> next;
  for (int at = block.end - 1; At(at).op == Op::kNext; --at) {
    next[At(at).operands[0]] = At(at).operands[1];
  }
  for (const int carry : wanted.stored_carries) {
    const int value = next.at(carry);
    const int reg =
        IsInRegister(value) ? places_[value].reg : assembler_.Spare(assembler_.BankOf(At(value)));
    if (!IsInRegister(value)) assembler_.Fetch(At(value), reg, InMemory(value));
    assembler_.Spill(At(value), reg, Slot(carry));
  }
  const Snapshot before = Held();
  std::vector<std::pair<int, int>> moves;
  std::vector<std::pair<int, int>> fetches;
  for (const auto& [held, reg] : wanted.held) {
    const int value = held >= block.first ? next.at(held) : held;
    (IsInRegister(value) ? moves : fetches).emplace_back(value, reg);
  }
  MoveRegisters(std::move(moves));
  for (const auto& [value, reg] : fetches) assembler_.Fetch(At(value), reg, InMemory(value));
  for (const auto& [value, reg] : before.held) {
    places_[value].reg = reg;
    Drop(value);
  }
  for (const auto& [carry, value] : next) {
    if (value > block.begin) Release(value);
  }
}

void Registers::LeaveBlock(const Lifetimes::Block& block, const Snapshot& at_exit) {
  for (const auto& [value, reg] : at_exit.held) Assign(value, reg);
  for (int at = block.end + 1; at < std::ssize(places_) && At(at).op == Op::kLast; ++at) {
    const int carry = At(at).operands[0];
    const int reg = places_[carry].reg;
    places_[at] = {.slot = places_[carry].slot, .stored = reg == kNoRegister};
    Drop(carry);
    if (reg != kNoRegister) Assign(at, reg);
  }
  for (int carry = block.first; carry < block.begin; ++carry) Drop(carry);
  for (const int value : block.outer_values) {
    if (lifetimes_.NextUse(value, block.end) == Lifetimes::kNever) Release(value);
  }
}

}  // namespace pullback::internal::emit
