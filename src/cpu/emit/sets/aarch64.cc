// NEON. Scalars lie in the lowest lane of a vector register, and bools are lanes of ones or zeros.
#include <asmjit/arm/a64assembler.h>

#include <numeric>

#include "cpu/emit/sets/asmjit_assembler.h"

namespace pullback::internal::emit {
namespace {

namespace a64 = asmjit::a64;
namespace arm = asmjit::arm;
using asmjit::imm;
using asmjit::InstId;
using Inst = a64::Inst;
using enum Primitive;

constexpr arm::GpX kFrameRegister = a64::x19;
constexpr arm::GpX kPoolRegister = a64::x20;
constexpr arm::GpX kFuelRegister = a64::x21;
// For the steps within one statement.
constexpr arm::GpX kOwnAddress = a64::x16;
constexpr arm::GpX kOwnNumber = a64::x17;
constexpr int kOwnVector = 31;
// The return address, our three registers, and d8 to d15.
constexpr int kSavedBytes = 96;

InstId FloatInstruction(Primitive primitive) {
  switch (primitive) {
    case kAdd: return Inst::kIdFadd_v;
    case kSub: return Inst::kIdFsub_v;
    case kMul: return Inst::kIdFmul_v;
    case kDiv: return Inst::kIdFdiv_v;
    case kSqrt: return Inst::kIdFsqrt_v;
    case kFloor: return Inst::kIdFrintm_v;
    case kCeil: return Inst::kIdFrintp_v;
    case kTrunc: return Inst::kIdFrintz_v;
    default: return Inst::kIdFrintn_v;
  }
}

InstId IntegerInstruction(Primitive primitive) {
  if (primitive == kAdd) return Inst::kIdAdd_v;
  return primitive == kSub ? Inst::kIdSub_v : Inst::kIdMul_v;
}

class AArch64 final : public AsmJitAssembler<a64::Assembler> {
 public:
  using AsmJitAssembler::AsmJitAssembler;

  std::span<const int> Registers(Bank bank) const override {
    static constexpr auto kNumbers = [] {
      std::array<int, 30> numbers = {};
      std::iota(numbers.begin(), numbers.end(), 0);
      return numbers;
    }();
    if (bank == Bank::kMasks) return {};
    return std::span(kNumbers).first(Spare(bank));
  }
  int Spare(Bank bank) const override { return bank == Bank::kVectors ? 30 : 15; }

  void Fetch(const Statement& value, int reg, Memory from) override {
    Transfer(value, reg, from, true);
  }
  void Spill(const Statement& value, int reg, Memory to) override {
    Transfer(value, reg, to, false);
  }
  void Move(const Statement& value, int to, int from) override {
    if (to == from) return;
    value.form == Form::kAddress ? a_.mov(a64::x(to), a64::x(from))
                                 : a_.mov(Bytes(to), Bytes(from));
  }

  void MoveLane(const Statement& lane, int to, int from) override {
    a_.ext(Bytes(to), Bytes(from), Bytes(from), lane.number * SizeOf(lane.dtype));
  }

  bool Casts(DType from, DType to) const override {
    return IsFloat(from) ? IsFloat(to) : from == kInt32 || to == kFloat64;
  }
  bool MultipliesInt64() const override { return false; }
  std::optional<int> MemoryOperand(const Statement& /*s*/, DType /*given*/) const override {
    return std::nullopt;
  }

  void Compute(const Statement& s, DType given, int result, const Operands& operands,
               const codegen::LaneBits* pattern) override {
    const int a = operands[0].reg;
    const int b = operands[1].reg;
    const int c = operands[2].reg;
    const auto lanes = [&](int reg) { return Lanes(reg, given); };
    const auto number = [&](int reg) { return Number(reg, given, s.form); };
    switch (s.op) {
      case Op::kAdvance:
        if (b != kNoRegister) a_.add(a64::x(result), a64::x(a), a64::x(b));
        return Add(a64::x(result), a64::x(b == kNoRegister ? a : result), s.number);
      case Op::kTimes:
        a_.mov(kOwnNumber, s.number);
        a_.mul(a64::x(result), a64::x(a), kOwnNumber);
        return;
      case Op::kMulAdd: return MulAdd(s, result, a, b, c);
      case Op::kAtLeast:
      case Op::kAtMost:
        a_.emit(Inst::kIdFcmgt_v, number(kOwnVector), number(s.op == Op::kAtLeast ? a : b),
                number(s.op == Op::kAtLeast ? b : a));
        return Choose(result, kOwnVector, a, b);
      case Op::kAnd: a_.and_(Bytes(result), Bytes(a), Bytes(b)); return;
      case Op::kOr: a_.orr(Bytes(result), Bytes(a), Bytes(b)); return;
      case Op::kXor: a_.eor(Bytes(result), Bytes(a), Bytes(b)); return;
      case Op::kShiftLeft: a_.shl(lanes(result), lanes(a), s.number); return;
      case Op::kShiftRight: a_.ushr(lanes(result), lanes(a), s.number); return;
      case Op::kBroadcast:
        a_.dup(lanes(result), SizeOf(given) == 8 ? a64::v(a).d(0) : a64::v(a).s(0));
        return;
      case Op::kJoin: {
        const DType half = s.number * SizeOf(given) == 8 ? kFloat64 : kFloat32;
        a_.zip1(Lanes(result, half), Lanes(a, half), Lanes(b, half));
        return;
      }
      case Op::kShuffle: return Shuffle(s, result, a, b, *pattern);
      default: break;
    }
    if (s.primitive == kWhere) {
      const bool narrows = s.form == Form::kVector && SizeOf(given) < WidthOf(kBool, s.form);
      if (narrows) a_.xtn(a64::v(kOwnVector).s2(), a64::v(a).d2());
      Choose(result, narrows ? kOwnVector : a, b, c);
    } else if (IsComparison(s.primitive)) {
      Compare(s, given, result, a, b);
    } else if (s.primitive == kCast) {
      Cast(s.dtype, given, result, a);
    } else if (!IsFloat(given)) {
      a_.emit(IntegerInstruction(s.primitive), lanes(result), lanes(a), lanes(b));
    } else if (b == kNoRegister) {
      a_.emit(FloatInstruction(s.primitive), number(result), number(a));
    } else {
      a_.emit(FloatInstruction(s.primitive), number(result), number(a), number(b));
    }
  }

  void Access(const Statement& s, int reg, Memory memory) override {
    const bool loads = s.op == Op::kLoad || s.op == Op::kLoadFlags;
    Statement value = s;
    if (!loads) value.form = s.active == 1 ? Form::kScalar : Form::kVector;
    if (s.op == Op::kLoad || s.op == Op::kStore) return Transfer(value, reg, memory, loads);
    const arm::VecV flags = a64::v(loads ? reg : kOwnVector);
    if (!loads) {
      a_.xtn(flags.h4(), a64::v(reg).s4());
      a_.xtn(flags.b8(), flags.h8());
    }
    Transfer(Piece(static_cast<int>(flags.id()), s.active), s.active, memory, loads);
    if (loads) {
      a_.ushll(flags.h8(), flags.b8(), 0);
      a_.ushll(flags.s4(), flags.h4(), 0);
    }
  }

  void Jump(Label label) override { a_.b(asmjit::Label(label)); }
  void JumpIfAny(const Statement& condition, int reg, int lanes, bool wanted,
                 Label label) override {
    const int64_t bytes = lanes * WidthOf(kBool, condition.form);
    if (bytes > 8) {
      a_.xtn(a64::v(kOwnVector).h4(), a64::v(reg).s4());
      reg = kOwnVector;
    }
    const int64_t bits = bytes > 8 ? 4 * bytes : 8 * bytes;
    a_.fmov(kOwnNumber, a64::d(reg));
    if (bits < 64) a_.lsl(kOwnNumber, kOwnNumber, 64 - bits);
    JumpUnlessSkipped(label, [&](const asmjit::Label& skip) {
      wanted ? a_.cbz(kOwnNumber, skip) : a_.cbnz(kOwnNumber, skip);
    });
  }
  void JumpIfReached(int address, int end, Label label) override {
    a_.cmp(a64::x(address), a64::x(end));
    JumpUnlessSkipped(label, [&](const asmjit::Label& skip) { a_.b_lt(skip); });
  }
  void Burn(int64_t amount, Label label) override {
    Add(kFuelRegister, kFuelRegister, -amount);
    a_.cmp(kFuelRegister, 0);
    JumpUnlessSkipped(label, [&](const asmjit::Label& skip) { a_.b_ge(skip); });
  }
  void Refuel() override { a_.mov(kFuelRegister, kFuel); }

  void Enter() override {
    a_.sub(a64::sp, a64::sp, kSavedBytes);
    TransferSaved(Inst::kIdStp, Inst::kIdStp_v);
    a_.mov(kFrameRegister, a64::x1);
    a_.mov(kPoolRegister, a64::x2);
    Transfer(a64::x0, 8, kArgumentInFrame, false);
    Refuel();
  }
  void Leave(int result) override {
    TransferSaved(Inst::kIdLdp, Inst::kIdLdp_v);
    a_.add(a64::sp, a64::sp, kSavedBytes);
    a_.mov(a64::x0, int64_t{result});
    a_.ret(a64::x30);
  }
  void Call(Callee callee, const void* context, std::optional<Label> refused) override {
    a_.mov(a64::x0, reinterpret_cast<uintptr_t>(context));
    a_.mov(a64::x1, kFrameRegister);
    a_.mov(kOwnAddress, reinterpret_cast<uintptr_t>(callee));
    a_.blr(kOwnAddress);
    if (!refused) return;
    a_.lsl(a64::x0, a64::x0, 56);  // Only the lowest byte of a bool is defined.
    JumpUnlessSkipped(*refused, [&](const asmjit::Label& skip) { a_.cbnz(a64::x0, skip); });
  }

 private:
  static arm::Vec Bytes(int reg) { return a64::v(reg).b16(); }
  static arm::Vec Lanes(int reg, DType dtype) {
    return SizeOf(dtype) == 8 ? a64::v(reg).d2() : a64::v(reg).s4();
  }
  static arm::Vec Piece(int reg, int64_t bytes) {
    switch (bytes) {
      case 1: return arm::VecB(reg);
      case 2: return arm::VecH(reg);
      case 4: return a64::s(reg);
      case 8: return a64::d(reg);
      default: return a64::v(reg);
    }
  }
  static arm::Vec Number(int reg, DType dtype, Form form) {
    return form == Form::kVector ? Lanes(reg, dtype) : Piece(reg, SizeOf(dtype));
  }

  // A conditional branch reaches only a megabyte.
  void JumpUnlessSkipped(Label label, absl::FunctionRef<void(const asmjit::Label&)> skip_to) {
    const asmjit::Label skip = a_.newLabel();
    skip_to(skip);
    Jump(label);
    a_.bind(skip);
  }

  void Add(const arm::Gp& to, const arm::Gp& from, int64_t amount) {
    constexpr int64_t kLargestImmediate = 4095;
    if (std::abs(amount) > kLargestImmediate) {
      a_.mov(kOwnNumber, amount);
      a_.add(to, from, kOwnNumber);
    } else if (amount != 0 || to != from) {
      a_.emit(amount < 0 ? Inst::kIdSub : Inst::kIdAdd, to, from, imm(std::abs(amount)));
    }
  }

  void Transfer(const arm::Reg& reg, int64_t bytes, Memory memory, bool loads) {
    arm::Gp base = memory.base >= 0 ? a64::x(memory.base)
                                    : (memory.base == kFrame ? kFrameRegister : kPoolRegister);
    if (memory.index != kNoRegister) {
      a_.add(kOwnAddress, base, a64::x(memory.index));
      base = kOwnAddress;
    }
    if (memory.offset < 0 || memory.offset % bytes != 0 || memory.offset / bytes > 4095) {
      Add(kOwnAddress, base, std::exchange(memory.offset, 0));
      base = kOwnAddress;
    }
    const InstId on_vectors = loads ? Inst::kIdLdr_v : Inst::kIdStr_v;
    const InstId on_addresses = loads ? Inst::kIdLdr : Inst::kIdStr;
    a_.emit(reg.isGp() ? on_addresses : on_vectors, reg,
            arm::Mem(base, static_cast<int32_t>(memory.offset)));
  }
  void Transfer(const Statement& value, int reg, Memory memory, bool loads) {
    const int64_t bytes = BytesOf(value.dtype, value.form);
    Transfer(value.form == Form::kAddress ? arm::Reg(a64::x(reg)) : arm::Reg(Piece(reg, bytes)),
             bytes, memory, loads);
  }

  void TransferSaved(InstId addresses, InstId vectors) {
    a_.emit(addresses, a64::x30, kFrameRegister, arm::Mem(a64::sp, 0));
    a_.emit(addresses, kPoolRegister, kFuelRegister, arm::Mem(a64::sp, 16));
    for (int reg = 8; reg < 16; reg += 2) {
      a_.emit(vectors, a64::d(reg), a64::d(reg + 1), arm::Mem(a64::sp, 8 * (reg - 4)));
    }
  }

  // The vector instruction adds into its result.
  void MulAdd(const Statement& s, int result, int a, int b, int c) {
    const auto number = [&](int reg) { return Number(reg, s.dtype, s.form); };
    if (s.form == Form::kScalar) {
      static constexpr std::array<InstId, 4> kByNegations = {Inst::kIdFmadd_v, Inst::kIdFmsub_v,
                                                             Inst::kIdFnmsub_v, Inst::kIdFnmadd_v};
      a_.emit(kByNegations[s.number], number(result), number(a), number(b), number(c));
      return;
    }
    const bool negates_addend = (s.number & codegen::kNegatesAddend) != 0;
    const int sum =
        (result != c || negates_addend) && (result == a || result == b) ? kOwnVector : result;
    if (negates_addend) {
      a_.fneg(number(sum), number(c));
    } else {
      Move(s, sum, c);
    }
    a_.emit((s.number & codegen::kNegatesProduct) != 0 ? Inst::kIdFmls_v : Inst::kIdFmla_v,
            number(sum), number(a), number(b));
    Move(s, result, sum);
  }

  void Choose(int result, int condition, int a, int b) {
    if (result == b) {
      a_.bit(Bytes(result), Bytes(a), Bytes(condition));
    } else if (result == a) {
      a_.bif(Bytes(result), Bytes(b), Bytes(condition));
    } else {
      if (result != condition) a_.mov(Bytes(result), Bytes(condition));
      a_.bsl(Bytes(result), Bytes(a), Bytes(b));
    }
  }

  void Compare(const Statement& s, DType given, int result, int a, int b) {
    const bool equality = s.primitive == kEqual || s.primitive == kNotEqual;
    if (IsFloat(given)) {
      const InstId order = s.primitive == kLess ? Inst::kIdFcmgt_v : Inst::kIdFcmge_v;
      a_.emit(equality ? InstId{Inst::kIdFcmeq_v} : order, Number(result, given, s.form),
              Number(b, given, s.form), Number(a, given, s.form));
    } else {
      a_.emit(equality ? Inst::kIdCmeq_v : Inst::kIdCmgt_v, Lanes(result, given), Lanes(b, given),
              Lanes(a, given));
    }
    if (s.primitive == kNotEqual) a_.not_(Bytes(result), Bytes(result));
    if (SizeOf(given) < WidthOf(kBool, s.form)) {
      a_.zip1(a64::v(result).s4(), a64::v(result).s4(), a64::v(result).s4());
    }
  }

  void Cast(DType to, DType from, int result, int x) {
    const arm::VecV made = a64::v(result);
    if (IsFloat(from)) {
      to == kFloat64 ? a_.fcvtl(made.d2(), a64::v(x).s2()) : a_.fcvtn(made.s2(), a64::v(x).d2());
      return;
    }
    if (SizeOf(from) < SizeOf(to)) a_.sshll(made.d2(), a64::v(std::exchange(x, result)).s2(), 0);
    if (IsFloat(to)) a_.scvtf(Lanes(result, to), Lanes(x, to));
  }

  // A table lookup leaves alone the bytes whose index is out of range.
  void Shuffle(const Statement& s, int result, int a, int b, const codegen::LaneBits& pattern) {
    const int64_t width = SizeOf(s.dtype);
    const auto lanes = static_cast<uint64_t>(dialect_.lanes);
    const int made = result == b && a != b ? Spare(Bank::kVectors) : result;
    for (uint64_t source = 0; source < (a == b ? 1 : 2); ++source) {
      codegen::LaneBits indices;
      indices.fill(0xFF);
      for (int byte = 0; byte < dialect_.lanes * width; ++byte) {
        const uint64_t lane = pattern[byte / width];
        if (a == b || lane / lanes == source) indices[byte] = lane % lanes * width + byte % width;
      }
      Transfer(a64::v(kOwnVector), 16, Intern(indices, 16, 1), true);
      a_.emit(source == 0 ? Inst::kIdTbl_v : Inst::kIdTbx_v, Bytes(made),
              Bytes(source == 0 ? a : b), Bytes(kOwnVector));
    }
    Move(s, result, made);
  }
};

}  // namespace

std::optional<codegen::Dialect> DialectOf(const InstructionSet& set, DType widest) {
  if (set.name != "neon") return std::nullopt;
  return codegen::Dialect{static_cast<int>(16 / SizeOf(widest)), widest};
}

std::unique_ptr<Assembler> MakeAssembler(const codegen::Dialect& dialect) {
  return std::make_unique<AArch64>(dialect);
}

}  // namespace pullback::internal::emit
