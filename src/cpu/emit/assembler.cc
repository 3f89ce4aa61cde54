#include "cpu/emit/assembler.h"

#include "base/round_up.h"

namespace pullback::internal::emit {

Bank Assembler::BankOf(const Statement& value) const {
  if (value.form == Form::kAddress) return Bank::kAddresses;
  return value.dtype == kBool && !Registers(Bank::kMasks).empty() ? Bank::kMasks : Bank::kVectors;
}

int64_t Assembler::WidthOf(DType dtype, Form form) const {
  if (dtype != kBool) return SizeOf(dtype);
  return form == Form::kVector ? SizeOf(dialect_.widest) : 8;
}

int64_t Assembler::BytesOf(DType dtype, Form form) const {
  return WidthOf(dtype, form) * (form == Form::kVector ? dialect_.lanes : 1);
}

Memory Assembler::Constant(const Statement& value, const codegen::LaneBits& bits) {
  const int64_t width = WidthOf(value.dtype, value.form);
  // Some instructions read 16 bytes for a scalar.
  const auto lanes = static_cast<int>(value.form == Form::kVector ? dialect_.lanes : 16 / width);
  if (value.dtype != kBool) return Intern(bits, lanes, width);
  codegen::LaneBits masks = {};
  const bool in_bits = BankOf(value) == Bank::kMasks;
  for (int lane = 0; lane < lanes; ++lane) {
    masks[in_bits ? 0 : lane] |= in_bits ? bits[lane] << lane : -bits[lane];
  }
  return Intern(masks, in_bits ? 1 : lanes, width);
}

bool Assembler::Has(const Statement& statement, DType given) const {
  using enum Primitive;
  if (statement.op != Op::kApply) return statement.op != Op::kDraw;
  const Primitive primitive = statement.primitive;
  if (primitive == kCast) return Casts(given, statement.dtype);
  if (IsFloat(given)) return !TraitsOf(primitive).costly;
  if (primitive == kMul) return given == DType::kInt32 || MultipliesInt64();
  return primitive == kAdd || primitive == kSub || primitive == kWhere || IsComparison(primitive);
}

Memory Assembler::Intern(const codegen::LaneBits& bits, int lanes, int64_t width) {
  std::string bytes;
  for (int lane = 0; lane < lanes; ++lane) {
    bytes.append(reinterpret_cast<const char*>(&bits[lane]), width);
  }
  return Intern(bytes);
}

Memory Assembler::Intern(const std::string& bytes) {
  const auto [entry, is_new] =
      pooled_.try_emplace(bytes, RoundUp(std::ssize(pool_), std::ssize(bytes)));
  if (is_new) {
    pool_.resize(entry->second);
    pool_ += bytes;
  }
  return {kPool, entry->second};
}

}  // namespace pullback::internal::emit
