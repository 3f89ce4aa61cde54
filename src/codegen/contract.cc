#include "codegen/contract.h"

#include <algorithm>

#include "codegen/order.h"

namespace pullback::internal::codegen {
namespace {

using enum Primitive;

class Contraction {
 public:
  explicit Contraction(Code& code)
      : code_(code), statements_(code.statements), uses_(statements_.size()) {
    for (const Statement& statement : statements_) {
      for (const int operand : statement.operands) {
        if (operand != kAbsent) ++uses_[operand];
      }
    }
  }

  void Run() {
    std::vector<int> kept;
    for (int index = 0; index < std::ssize(statements_); ++index) {
      Statement& statement = statements_[index];
      if (statement.op == Op::kBegin || statement.op == Op::kEnd) first_in_block_ = index;
      if (Is(index, kWhere) && code_.dialect.masks) Mask(statement);
      if ((Is(index, kAdd) || Is(index, kSub)) && IsFloat(statement.dtype) && !statement.apart &&
          statement.mask() == kAbsent && code_.sources[statement.source].origin->derivative) {
        AddProduct(statement);
      }
      if (statement.op == Op::kBroadcast) AbsorbFetch(statement);
      if (statement.op == Op::kMulAdd) AbsorbNegations(statement);
    }
    for (int index = 0; index < std::ssize(statements_); ++index) {
      if (!absorbed_[index]) kept.push_back(index);
    }
    statements_ = Renumbered(statements_, kept);
  }

 private:
  bool Is(int value, Primitive primitive) const {
    return statements_[value].op == Op::kApply && statements_[value].primitive == primitive;
  }
  // Nothing moves into a loop.
  bool CanAbsorb(int value) const { return uses_[value] == 1 && value > first_in_block_; }
  bool HasBits(int value, uint64_t bits) const {
    const Statement& constant = statements_[value];
    if (constant.op != Op::kConstant) return false;
    if (constant.form != Form::kVector) return static_cast<uint64_t>(constant.number) == bits;
    return std::ranges::count(code_.lane_bits[constant.number], bits) == kMostLanes;
  }

  void Mask(Statement& choice) {
    const auto [condition, value, otherwise, none] = choice.operands;
    const bool maskable = Is(value, kMul) || Is(value, kAdd) || Is(value, kSub) || Is(value, kDiv);
    if (!IsFloat(choice.dtype) || !maskable || !CanAbsorb(value) ||
        statements_[value].mask() != kAbsent || !HasBits(otherwise, 0)) {
      return;
    }
    choice = statements_[value];
    choice.operands.back() = condition;
    absorbed_[value] = true;
  }

  // Also one that has other uses, since those may differ between elements that have to round alike.
  void AddProduct(Statement& sum) {
    const bool first = Is(sum.operands[0], kMul);
    const int product = sum.operands[first ? 0 : 1];
    const int addend = sum.operands[first ? 1 : 0];
    if (!Is(product, kMul) || product < first_in_block_ || Is(addend, kMul)) return;
    const bool subtracts = sum.primitive == kSub;
    if (subtracts && first && statements_[product].mask() != kAbsent) return;
    sum.operands = statements_[product].operands;
    sum.operands[2] = addend;
    sum.number = subtracts ? (first ? kNegatesAddend : kNegatesProduct) : 0;
    sum.op = Op::kMulAdd;
    sum.primitive = kNone;
    absorbed_[product] = --uses_[product] == 0;
    for (const int operand : statements_[product].operands) {
      if (operand != kAbsent && !absorbed_[product]) ++uses_[operand];
    }
  }

  void AbsorbFetch(Statement& broadcast) {
    const int scalar = broadcast.operands[0];
    const Statement& fetch = statements_[scalar];
    if (!CanAbsorb(scalar) || (fetch.op != Op::kLane && (fetch.op != Op::kLoad || fetch.pinned))) {
      return;
    }
    broadcast = fetch;
    broadcast.form = Form::kVector;
    absorbed_[scalar] = true;
  }

  void AbsorbNegations(Statement& sum) {
    const uint64_t sign = uint64_t{1} << (8 * SizeOf(sum.dtype) - 1);
    for (size_t i = 0; i < (sum.mask() == kAbsent ? 3 : 2); ++i) {
      const int negated = sum.operands[i];
      const Statement& negation = statements_[negated];
      if (negation.op != Op::kXor || !HasBits(negation.operands[1], sign)) continue;
      sum.operands[i] = negation.operands[0];
      sum.number ^= i == 2 ? kNegatesAddend : kNegatesProduct;
      absorbed_[negated] = --uses_[negated] == 0;
      ++uses_[sum.operands[i]];
    }
  }

  const Code& code_;
  std::vector<Statement>& statements_;
  std::vector<int> uses_;
  std::vector<bool> absorbed_ = std::vector<bool>(statements_.size());
  int first_in_block_ = kAbsent;
};

}  // namespace

void Contract(Code& code) { Contraction(code).Run(); }

}  // namespace pullback::internal::codegen
