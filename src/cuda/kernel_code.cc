#include "cuda/kernel_code.h"

#include <bit>

#include "absl/numeric/int128.h"
#include "absl/strings/str_join.h"
#include "codegen/arithmetic.h"
#include "codegen/c/text.h"
#include "codegen/memory.h"
#include "cuda/arrays.h"

namespace pullback::internal::cuda {
namespace {

using codegen::Form;
using codegen::Op;
using codegen::c99::TypeName;

DType TypeInCode(DType dtype) { return IsHalfWidth(dtype) ? kInt32 : dtype; }

// C's own operators do, without the wrapping of the primitives.
Position Combined(std::string_view text, Position a, Position b = {}) {
  return {a.code, a.code->Foreign(a.value.dtype(), text, a.value, b.value)};
}

}  // namespace

std::string KernelDefinition(const codegen::c99::Library& library, std::string_view parameters,
                             std::string_view body) {
  return Text(absl::StrJoin(library.definitions(), "\n"),
              "\nextern \"C\" __global__ void __launch_bounds__(", kBlockThreads, ") $name(",
              parameters, ") {\n", body, "}\n");
}

Position operator+(Position a, Position b) { return Combined("($0 + $1)", a, b); }
Position operator-(Position a, Position b) { return Combined("($0 - $1)", a, b); }
Position operator*(Position a, Position b) { return Combined("($0 * $1)", a, b); }
Expr operator<(Position a, Position b) { return a.value < b.value; }
Position operator+(Position a, int64_t b) { return a + a.code->Size(b); }
Position operator*(Position a, int64_t b) { return a * a.code->Size(b); }
Expr operator<(Position a, int64_t b) { return a < a.code->Size(b); }
Position Least(Position a, Position b) { return {a.code, Choose(a < b, a.value, b.value)}; }
Position Halved(Position a) { return Combined("($0 >> 1)", a); }

// Threads and steps go a little beyond the end before they are stopped.
void KernelCode::BeginPart(int64_t longest) {
  constexpr int64_t kMargin = 1 << 20;
  position_type_ = longest < INT32_MAX - kMargin ? kInt32 : kInt64;
  divisors_.clear();
}

Expr KernelCode::Given(DType dtype, uint64_t bits) {
  dtype = TypeInCode(dtype);
  if (dtype == kInt32) bits = static_cast<uint32_t>(bits);
  if (numbers_ == kMostNumbers) return builder.Bits(dtype, bits);
  ++numbers_;
  return Foreign(dtype, AddParameter(TypeName(dtype), {.bits = bits}));
}

Position KernelCode::AsPosition(Expr integer) {
  return {this, Foreign(position_type_, Text(TypeName(position_type_), "($0)"), integer)};
}

// With 2^s the first power not below d, and n below 2^b, n/d rounds down to what n·⌈2^(b + s)/d⌉
// has above its lowest b + s bits.
KernelCode::Divisor KernelCode::NewDivisor(int64_t divisor) {
  const bool wide = position_type_ == kInt64;
  const int scale = std::countr_zero(std::bit_ceil<uint64_t>(divisor));
  const int dropped = (wide ? 63 : 31) + scale;
  const absl::uint128 multiplier = ((absl::uint128(1) << dropped) - 1) / divisor + 1;
  return {Size(divisor), Given(position_type_, absl::Uint128Low64(multiplier)),
          Given(kInt32, wide ? scale : dropped)};
}

Division KernelCode::Divide(Position position, int64_t divisor) {
  if (!divisors_.contains(divisor)) divisors_.emplace(divisor, NewDivisor(divisor));
  const auto& [value, multiplier, shift] = divisors_.at(divisor);
  const char* text = position_type_ == kInt64
                         ? "int64_t(__umul64hi(2 * uint64_t($0), $1) >> $2)"
                         : "int32_t(uint64_t(uint32_t($0)) * uint32_t($1) >> $2)";
  const Position quotient = {this,
                             Foreign(position_type_, text, position.value, multiplier, shift)};
  return {quotient, position - quotient * value};
}

int64_t KernelCode::ForeignNumber(std::string_view text) {
  const auto [entry, is_new] =
      foreign_numbers_.try_emplace(std::string(text), std::ssize(unit_.foreign));
  if (is_new) unit_.foreign.emplace_back(text);
  return entry->second;
}

Expr KernelCode::Foreign(DType dtype, std::string_view text, Expr a, Expr b, Expr c) {
  return builder.Pure(
      {.op = Op::kForeign, .dtype = dtype, .form = Form::kScalar, .number = ForeignNumber(text)}, a,
      b, c);
}

void KernelCode::Do(std::string_view text, Expr a) {
  builder.Effect({.op = Op::kForeign, .number = ForeignNumber(text)}, a);
}

std::string KernelCode::AddParameter(std::string_view type, KernelText::Argument argument) {
  std::string name = Text(argument.array < 0 ? "n" : "a", text_.arguments.size());
  parameters_ += Text(", ", type, " ", name);
  text_.arguments.push_back(argument);
  return name;
}

// To the printer every variable is an array of bytes, so that an address counts its elements.
codegen::Place KernelCode::ElementOf(int variable, Position position) {
  return {builder.Pure({.op = Op::kArguments, .form = Form::kAddress, .number = variable}),
          builder.Pure({.op = Op::kLane, .form = Form::kAddress}, position.value)};
}

int KernelCode::VariableOf(int array, DType dtype) {
  const auto [entry, is_new] = variable_of_array_.try_emplace(array, unit_.spellings.size());
  if (is_new) {
    const std::string_view element = IsHalfWidth(dtype) ? "uint16_t" : TypeName(dtype);
    unit_.spellings.push_back(AddParameter(Text(element, "* __restrict__"), {array}));
  }
  return entry->second;
}

int KernelCode::SharedVariable(DType dtype) {
  const auto [entry, is_new] = shared_variables_.try_emplace(dtype, unit_.spellings.size());
  if (is_new) {
    const std::string& name = unit_.spellings.emplace_back(Text("shared_", dtype));
    declarations_ += Text("  __shared__ ", TypeName(dtype), " ", name, "[", kBlockThreads, "];\n");
  }
  return entry->second;
}

Expr KernelCode::Load(int array, DType dtype, Position position) {
  return codegen::Load(ElementOf(VariableOf(array, dtype), position), TypeInCode(dtype));
}

void KernelCode::Store(int array, DType dtype, Position position, Expr value) {
  codegen::Store(ElementOf(VariableOf(array, dtype), position), value);
}

Expr KernelCode::LoadShared(DType dtype, Position slot) {
  return codegen::Load(ElementOf(SharedVariable(dtype), slot), dtype, 1, true);
}

void KernelCode::StoreShared(Position slot, Expr value) {
  codegen::Store(ElementOf(SharedVariable(value.dtype()), slot), value);
}

void KernelCode::If(Expr condition, absl::FunctionRef<void()> then) {
  builder.Block(0, {}, [&](const Exprs&) {
    builder.ExitUnless(condition);
    then();
    return Exprs();
  });
}

Expr KernelCode::If(Expr condition, absl::FunctionRef<Expr()> then, Expr otherwise) {
  return builder.Block(0, {otherwise}, [&](const Exprs&) {
    builder.ExitUnless(condition);
    return Exprs{then()};
  })[0];
}

Exprs KernelCode::While(const Exprs& first, absl::FunctionRef<Expr(const Exprs&)> condition,
                        codegen::CodeBuilder::Body next) {
  return builder.Block(1, first, [&](const Exprs& carries) {
    builder.ExitUnless(condition(carries));
    return next(carries);
  });
}

KernelText KernelCode::Finish() && {
  codegen::Code code = std::move(builder).Finish();
  for (codegen::Statement& statement : code.statements) {
    if (statement.op != Op::kFailIf) continue;
    statement.op = Op::kForeign;
    statement.number =
        ForeignNumber(Text("if ($0) atomicMin(failure, first_failure + ", statement.number, ")"));
  }
  for (const auto& [origin, cause] : code.failures) {
    text_.failures.emplace_back(cause).place = origin->ToString();
  }
  const std::vector<codegen::c99::Variable> variables(unit_.spellings.size(), {.dtype = kUint8});
  unit_.variables = variables;
  const std::string body = declarations_ + PrintCode(code, unit_).statements;
  text_.definition = KernelDefinition(unit_.library, parameters_, body);
  return std::move(text_);
}

}  // namespace pullback::internal::cuda
