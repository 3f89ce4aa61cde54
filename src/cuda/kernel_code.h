// A kernel in the expression form, with what a GPU adds to that: arguments, threads and memory that
// a block shares. Every size is an argument, so that one text serves arrays of any size.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/error.h"
#include "codegen/c/print_code.h"
#include "codegen/code_builder.h"

namespace pullback::internal::cuda {

using codegen::Expr;
using codegen::Exprs;

// A kernel's first parameter points to the lowest number of a failure so far, or to this. Its
// second is the number of the first of its own failures.
inline constexpr uint32_t kNoFailure = 0xFFFFFFFF;

// A kernel's parameters may take 32,764 bytes, which is 4,095 of the widest.
inline constexpr int64_t kMostPointers = 3000;
inline constexpr int64_t kMostNumbers = 1000;

struct KernelText {
  // The address of an array, or without one a number.
  struct Argument {
    int array = -1;
    uint64_t bits = 0;
  };

  std::string definition;           // In terms of prelude.cuh, with $name for its name.
  std::vector<Argument> arguments;  // After the first two.
  std::vector<Error> failures;
};

// A function of the GPU, after those of `library` that it calls.
std::string KernelDefinition(const codegen::c99::Library& library, std::string_view parameters,
                             std::string_view body);

class KernelCode;

// An integer that counts elements or threads, and so never overflows. A number beside it becomes an
// argument.
struct Position {
  KernelCode* code = nullptr;
  Expr value;
};
Position operator+(Position a, Position b);
Position operator-(Position a, Position b);
Position operator*(Position a, Position b);
Expr operator<(Position a, Position b);
Position operator+(Position a, int64_t b);
Position operator*(Position a, int64_t b);
Expr operator<(Position a, int64_t b);
Position Least(Position a, Position b);
Position Halved(Position a);

struct Division {
  Position quotient;
  Position remainder;
};

class KernelCode {
 public:
  // What follows runs on other blocks than what came before. No position in it exceeds `longest`.
  void BeginPart(int64_t longest);

  // A 16-bit float is an int32 of its bits.
  Expr Given(DType dtype, uint64_t bits);
  Position Size(int64_t size) { return {this, Given(position_type_, size)}; }
  // A number that is part of the text.
  Position Fixed(int32_t number) { return {this, builder.Number(position_type_, number)}; }
  Position AsPosition(Expr integer);
  // Of a position that is not negative.
  Division Divide(Position position, int64_t divisor);

  // A value and an effect as codegen::c99::Unit::foreign has them.
  Expr Foreign(DType dtype, std::string_view text, Expr a = {}, Expr b = {}, Expr c = {});
  void Do(std::string_view text, Expr a = {});

  Expr Load(int array, DType dtype, Position position);
  void Store(int array, DType dtype, Position position, Expr value);
  // A block has one slot of each dtype for each of its threads.
  Expr LoadShared(DType dtype, Position slot);
  void StoreShared(Position slot, Expr value);

  void If(Expr condition, absl::FunctionRef<void()> then);
  Expr If(Expr condition, absl::FunctionRef<Expr()> then, Expr otherwise);
  // Gives the carries once they fail the condition.
  Exprs While(const Exprs& first, absl::FunctionRef<Expr(const Exprs&)> condition,
              codegen::CodeBuilder::Body next);

  int64_t numbers() const { return numbers_; }
  // A thread that fails notes that and goes on, since the others wait for it at each barrier.
  KernelText Finish() &&;

  codegen::CodeBuilder builder{{.prefers_calls = true}};

 private:
  // Its divisions are multiplications.
  struct Divisor {
    Position value;
    Expr multiplier;
    Expr shift;
  };

  Divisor NewDivisor(int64_t divisor);
  int64_t ForeignNumber(std::string_view text);
  std::string AddParameter(std::string_view type, KernelText::Argument argument);
  codegen::Place ElementOf(int variable, Position position);
  int VariableOf(int array, DType dtype);
  int SharedVariable(DType dtype);

  KernelText text_;
  std::string parameters_ = "uint32_t* failure, uint32_t first_failure";
  std::string declarations_;
  int64_t numbers_ = 0;
  DType position_type_ = kInt32;
  codegen::c99::Unit unit_ = {.names_sources = false};
  absl::flat_hash_map<std::string, int64_t> foreign_numbers_;
  std::map<int, int> variable_of_array_;
  std::map<DType, int> shared_variables_;
  std::map<int64_t, Divisor> divisors_;  // Of this part.
};

}  // namespace pullback::internal::cuda
