#pragma once

#include <span>
#include <vector>

#include "cpu/emit/assembler.h"

namespace pullback::internal::emit {

// Where each value of some code is needed. One from outside a block is needed until the block's
// end.
class Lifetimes {
 public:
  struct Block {
    int first;  // Its first carry, or else its Begin.
    int begin;
    int exit = 0;
    int end = 0;
    std::vector<int> outer_values;       // That it uses, those of its inner blocks first.
    std::array<int, kBanks> pressure{};  // The most of its own values that are alive at once.
  };

  Lifetimes(std::span<const Statement> statements, const Assembler& assembler);

  static constexpr int kNever = std::numeric_limits<int>::max();
  // The first use after `position`.
  int NextUse(int value, int position) const;
  const Block& BlockAt(int begin) const { return blocks_.at(begin); }

 private:
  struct Open {
    Block block;
    std::vector<int> used;
    std::vector<int> handed_on;  // To its carries, which happens at its end.
  };

  void NoteOperands(const Statement& statement, int at, std::vector<Open>& open);
  void EndBlock(std::vector<Open>& open, int at);
  void MeasurePressure(Block& block, std::span<const Statement> statements,
                       const Assembler& assembler) const;

  std::vector<absl::InlinedVector<int, 4>> uses_;
  absl::flat_hash_map<int, Block> blocks_;
};

}  // namespace pullback::internal::emit
