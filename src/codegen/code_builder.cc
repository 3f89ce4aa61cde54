#include "codegen/code_builder.h"

#include <algorithm>
#include <cstring>

#include "absl/hash/hash.h"
#include "base/convert.h"
#include "codegen/arithmetic.h"
#include "codegen/assumptions.h"
#include "codegen/contract.h"
#include "codegen/fold.h"
#include "codegen/lanes.h"
#include "codegen/memory.h"

namespace pullback::internal::codegen {
namespace {

auto Identity(const Statement& s) {
  return std::tie(s.op, s.dtype, s.form, s.primitive, s.active, s.operands, s.number);
}

// A call works on the active lanes alone.
bool MayBeACall(const Statement& head) {
  return head.op == Op::kDraw || head.op == Op::kRedoIf ||
         (head.op == Op::kApply && TraitsOf(head.primitive).costly);
}

}  // namespace

size_t CodeBuilder::SameValue::operator()(int index) const {
  const Statement& s = (*statements)[index];
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  uint64_t hash = static_cast<uint64_t>(s.op) << 16 | static_cast<uint64_t>(s.dtype) << 8 |
                  static_cast<uint64_t>(s.primitive);
  for (const int operand : s.operands) hash = hash * kOdd + operand;
  return absl::Hash<uint64_t>()(hash * kOdd + s.number);
}

bool CodeBuilder::SameValue::operator()(int a, int b) const {
  return Identity((*statements)[a]) == Identity((*statements)[b]);
}

CodeBuilder::CodeBuilder(const Dialect& dialect)
    : code_{dialect}, known_(0, SameValue{&code_.statements}, SameValue{&code_.statements}) {}

void CodeBuilder::SetSource(OriginPtr origin, std::string_view name) {
  const auto [entry, is_new] =
      sources_.try_emplace({origin.get(), name.data()}, code_.sources.size());
  if (is_new) code_.sources.push_back({std::move(origin), name});
  source_ = entry->second;
}

Expr CodeBuilder::Bits(DType dtype, uint64_t bits) {
  return Pure({.op = Op::kConstant,
               .dtype = dtype,
               .form = Form::kScalar,
               .number = static_cast<int64_t>(bits)});
}

Expr CodeBuilder::Bits(DType dtype, LaneBits bits, int count) {
  if (std::count(bits.begin(), bits.begin() + count, bits[0]) == count) return Bits(dtype, bits[0]);
  std::fill(bits.begin() + count, bits.end(), bits[count - 1]);
  return Pure({.op = Op::kConstant, .dtype = dtype, .form = Form::kVector, .number = Intern(bits)});
}

Expr CodeBuilder::Number(DType dtype, double value) {
  uint64_t bits = 0;
  FindConverter(kFloat64, dtype)(&value, &bits, 1);
  return Bits(dtype, bits);
}

Expr CodeBuilder::Element(const Tensor& tensor, int64_t offset) {
  const int64_t width = SizeOf(tensor.dtype());
  uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const std::byte*>(tensor.data()) + offset * width, width);
  return Bits(tensor.dtype(), bits);
}

Expr CodeBuilder::Address(int64_t value) {
  return Pure({.op = Op::kConstant, .form = Form::kAddress, .number = value});
}

uint64_t CodeBuilder::BitsOf(Expr constant, int lane) const {
  const Statement& s = constant.statement();
  return s.form == Form::kVector ? code_.lane_bits[s.number][lane] : s.number;
}

int64_t CodeBuilder::Intern(const LaneBits& bits) {
  const auto [entry, is_new] = lane_bits_.try_emplace(bits, std::ssize(code_.lane_bits));
  if (is_new) code_.lane_bits.push_back(bits);
  return entry->second;
}

Expr CodeBuilder::Lanewise(Statement head, Expr a, Expr b, Expr c, Expr d) {
  std::array<Expr, 4> all = {a, b, c, d};
  const auto operands = std::span(all).first(std::ranges::count_if(all, &Expr::ok));
  const bool wide = std::ranges::any_of(operands, &Expr::is_vector);
  if (std::ranges::all_of(operands, &Expr::is_constant)) {
    const int count = wide ? dialect().lanes : 1;
    LaneBits bits = {};
    for (int lane = 0; lane < count; ++lane) {
      std::array<uint64_t, 4> given = {};
      for (size_t i = 0; i < operands.size(); ++i) given[i] = BitsOf(operands[i], lane);
      bits[lane] = Fold(head, head.primitive == Primitive::kWhere ? head.dtype : a.dtype(), given);
    }
    return Bits(head.dtype, bits, count);
  }
  for (Expr& operand : operands) operand = wide ? Widen(operand) : Materialize(operand);
  head.form = wide ? Form::kVector : Form::kScalar;
  if (wide) head.active = static_cast<int8_t>(MayBeACall(head) ? active : dialect().lanes);
  return Pure(head, all[0], all[1], all[2], all[3]);
}

int CodeBuilder::Append(Statement head, const std::array<Expr, 4>& operands) {
  for (size_t i = 0; i < operands.size(); ++i) head.operands[i] = operands[i].index;
  head.strand = static_cast<uint8_t>(strand);
  head.source = source_;
  code_.statements.push_back(head);
  scope_of_.push_back(scope_);
  lanes_of_.push_back(head.op == Op::kLoad ? head.active : static_cast<int8_t>(active));
  return size() - 1;
}

Expr CodeBuilder::Pure(Statement head, Expr a, Expr b, Expr c, Expr d) {
  const int index = Append(head, {a, b, c, d});
  if (const auto [earlier, is_new] = known_.insert(index); !is_new) {
    if (scopes_[scope_of_[*earlier]].open) {
      code_.statements.pop_back();
      scope_of_.pop_back();
      lanes_of_.pop_back();
      return {this, *earlier};
    }
    known_.erase(earlier);
    known_.insert(index);
  }
  int scope = a.ok() ? scopes_[scope_].floor : 0;
  for (const int operand : code_.statements[index].operands) {
    if (operand != kAbsent && scopes_[scope_of_[operand]].depth > scopes_[scope].depth) {
      scope = scope_of_[operand];
    }
  }
  scope_of_[index] = scope;
  return {this, index};
}

Expr CodeBuilder::Effect(Statement head, Expr a, Expr b, Expr c) {
  const int index = Append(head, {a, b, c});
  scopes_[scope_].effects.push_back(index);
  return {this, index};
}

void CodeBuilder::FailIf(Expr condition, std::string cause) {
  if (condition == Bits(kBool, 0)) return;
  Effect({.op = Op::kFailIf,
          .active = static_cast<int8_t>(condition.is_vector() ? active : 1),
          .number = std::ssize(code_.failures)},
         Materialize(condition));
  code_.failures.push_back({code_.sources[source_].origin, std::move(cause)});
}

void CodeBuilder::Assume(Expr condition) {
  const Expr fails = Materialize(Not(condition));
  const int lanes = fails.is_vector() ? active : 1;
  if (NumberOf(fails) == 0 || !scopes_[scope_].assumed.emplace(fails.index, lanes).second) return;
  Effect({.op = Op::kFailIf, .active = static_cast<int8_t>(lanes), .number = kHopeFailed}, fails);
  code_.is_hopeful = true;
}

void CodeBuilder::AssumeFinite(Expr x) {
  assumed_.push_back({Materialize(x), x.is_vector() ? active : 1});
  code_.is_hopeful = true;
}

void CodeBuilder::CheckAssumptions(std::span<const Expr> needed) {
  if (assumed_.empty()) return;
  const std::vector<int>& effects = scopes_[scope_].effects;
  std::vector<int> roots(std::ranges::lower_bound(effects, straight_from_), effects.end());
  for (const Expr value : needed) roots.push_back(value.index);
  CheckFinite(std::exchange(assumed_, {}), roots, straight_from_);
}

Expr CodeBuilder::Pin(Expr x) {
  x = Materialize(x);
  return Effect({Op::kPin, x.dtype(), x.statement().form}, x);
}

void CodeBuilder::NoteFillers(Expr pin, int first, int end) {
  for (int index = first; index < end; ++index) {
    const Op op = code_.statements[index].op;
    if (op == Op::kStore || op == Op::kStoreFlags) fillers_[pin.index].push_back(index);
  }
}

void CodeBuilder::KeepApart(int first) {
  for (Statement& statement : std::span(code_.statements).subspan(first)) statement.apart = true;
}

Exprs CodeBuilder::Block(int64_t iterations, const Exprs& first, Body body) {
  Exprs carries;
  for (const Expr value : first) carries.push_back(Materialize(value));
  CheckAssumptions(carries);
  const int outer = scope_;
  scope_ = static_cast<int>(scopes_.size());
  scopes_.push_back({scopes_[outer].depth + 1, iterations == 0 ? scope_ : scopes_[outer].floor});
  for (Expr& carry : carries) {
    carry = Effect({Op::kCarry, carry.dtype(), carry.statement().form}, carry);
  }
  straight_from_ = Effect({.op = Op::kBegin, .number = iterations}).index;

  Exprs next = body(carries);
  CheckAssumptions(next);
  for (size_t i = 0; i < next.size(); ++i) {
    next[i] = carries[i].is_vector() ? Widen(next[i]) : Materialize(next[i]);
    // All carries change at once, which is simple as long as none is made from another.
    const bool is_another = next[i].statement().op == Op::kCarry && next[i] != carries[i];
    if (is_another) next[i] = Pin(next[i]);
  }
  for (size_t i = 0; i < next.size(); ++i) Effect({Op::kNext}, carries[i], next[i]);
  straight_from_ = Effect({.op = Op::kEnd, .number = iterations}).index;

  Scope& scope = scopes_[std::exchange(scope_, outer)];
  scope.open = false;
  std::ranges::copy(std::exchange(scope.effects, {}), std::back_inserter(scopes_[outer].effects));
  for (Expr& carry : carries) {
    carry = Effect({Op::kLast, carry.dtype(), carry.statement().form}, carry);
  }
  return carries;
}

void CodeBuilder::ExitUnless(Expr condition) {
  CheckAssumptions();
  Effect({Op::kExitUnless}, Materialize(condition));
}

Exprs CodeBuilder::Count(Expr end, int64_t step, int64_t iterations, const Exprs& first,
                         CountedBody body) {
  Exprs all = first;
  all.push_back(Address(0));
  all = Block(std::max<int64_t>(iterations, 1), all, [&](Exprs carries) {
    const Expr counter = carries.back();
    carries.pop_back();
    Effect({Op::kExitAt}, counter, end);
    carries = body(counter, carries);
    carries.push_back(Advance(counter, {}, step));
    return carries;
  });
  all.pop_back();
  return all;
}

Code CodeBuilder::Finish() && {
  CheckAssumptions();
  std::vector<int> depths;
  depths.reserve(scope_of_.size());
  for (const int scope : scope_of_) depths.push_back(scopes_[scope].depth);
  code_.statements = Order(code_.statements, scopes_[0].effects, depths, fillers_);
  Contract(code_);
  return std::move(code_);
}

}  // namespace pullback::internal::codegen
