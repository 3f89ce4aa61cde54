#pragma once

#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "codegen/code.h"
#include "codegen/order.h"

namespace pullback::internal::codegen {

class CodeBuilder;

// A value of the code that is being built, or one lane of one. Naming a lane costs nothing until it
// is computed with.
struct Expr {
  bool ok() const { return builder != nullptr; }
  const Statement& statement() const;
  DType dtype() const { return statement().dtype; }
  bool is_vector() const { return lane == kAbsent && statement().form == Form::kVector; }
  bool is_constant() const { return statement().op == Op::kConstant; }
  Expr operand(int i) const { return {builder, statement().operands[i]}; }
  bool operator==(const Expr&) const = default;

  CodeBuilder* builder = nullptr;
  int index = kAbsent;
  int lane = kAbsent;
};
using Exprs = std::vector<Expr>;

// The address base + index + offset.
struct Place {
  Place After(int64_t bytes) const { return {base, index, offset + bytes}; }
  bool operator==(const Place&) const = default;

  Expr base;
  Expr index = {};
  int64_t offset = 0;
};

// A value whose first lanes are taken to be finite.
struct Assumed {
  Expr value;
  int lanes;
};

// Makes code in which constants are folded, equal values are computed once, and no loop holds what
// could stand before it. A scalar operand beside a vector stands for all its lanes.
class CodeBuilder {
 public:
  explicit CodeBuilder(const Dialect& dialect);
  CodeBuilder(const CodeBuilder&) = delete;
  CodeBuilder& operator=(const CodeBuilder&) = delete;

  const Dialect& dialect() const { return code_.dialect; }
  const Statement& operator[](int index) const { return code_.statements[index]; }
  int size() const { return static_cast<int>(code_.statements.size()); }

  bool IsOfDerivative(Expr x) const {
    return code_.sources[x.statement().source].origin->derivative;
  }
  // The lanes that counted when the vector was made.
  int LanesOf(Expr x) const { return lanes_of_[x.index]; }

  // What the statements from now on are made for.
  void SetSource(OriginPtr origin, std::string_view name);

  Expr Bits(DType dtype, uint64_t bits);
  // A scalar if the first `count` lanes agree.
  Expr Bits(DType dtype, LaneBits bits, int count);
  Expr Number(DType dtype, double value);
  Expr Element(const Tensor& tensor, int64_t offset);
  Expr Address(int64_t value);
  uint64_t BitsOf(Expr constant, int lane = 0) const;
  int64_t Intern(const LaneBits& bits);

  // A statement with no effect, which works lane by lane. `head` gives all but form and operands.
  Expr Lanewise(Statement head, Expr a, Expr b = {}, Expr c = {}, Expr d = {});
  // One with no effect whose form is given, and whose operands are taken as they are.
  Expr Pure(Statement head, Expr a = {}, Expr b = {}, Expr c = {}, Expr d = {});
  // One that keeps its order among its kind.
  Expr Effect(Statement head, Expr a = {}, Expr b = {}, Expr c = {});

  void FailIf(Expr condition, std::string cause);
  void Assume(Expr condition);
  // It is checked before the next block begins or ends.
  void AssumeFinite(Expr x);
  Expr Pin(Expr x);
  // The stores among the statements [first, end) are needed only if the pin is.
  void NoteFillers(Expr pin, int first, int end);
  // No sum from this statement on becomes one instruction with a product.
  void KeepApart(int first);

  // A block that is a loop of about `iterations`, or for 0 runs at most once. `body` gets the
  // carries, adds one exit and gives the next carries. Returns those at the exit.
  using Body = absl::FunctionRef<Exprs(const Exprs&)>;
  Exprs Block(int64_t iterations, const Exprs& first, Body body);
  void ExitUnless(Expr condition);
  // Runs `body` with a counter, an address, that goes from 0 to below `end` by `step`.
  using CountedBody = absl::FunctionRef<Exprs(Expr counter, const Exprs&)>;
  Exprs Count(Expr end, int64_t step, int64_t iterations, const Exprs& first, CountedBody body);

  // Only what the effects need, each value just before its first use.
  Code Finish() &&;

  int active = 1;        // The lanes that count in the statements from now on.
  bool hopeful = false;  // Whether they may assume.
  int strand = 0;        // Theirs likewise.

 private:
  struct Scope {
    int depth = 0;
    int floor = 0;  // The scope beyond which nothing moves out: a branch's work stays in it.
    bool open = true;
    std::vector<int> effects;
    absl::flat_hash_set<std::pair<int, int>> assumed;  // Conditions, each with its lanes.
  };
  struct SameValue {
    size_t operator()(int index) const;
    bool operator()(int a, int b) const;
    const std::vector<Statement>* statements;
  };

  int Append(Statement head, const std::array<Expr, 4>& operands);
  void CheckAssumptions(std::span<const Expr> needed = {});

  Code code_;
  std::vector<Scope> scopes_ = {{}};
  std::vector<Assumed> assumed_;
  Fillers fillers_;
  int scope_ = 0;
  int source_ = 0;
  int straight_from_ = 0;  // No block begins or ends after this statement.
  absl::flat_hash_map<std::pair<const void*, const void*>, int> sources_;
  std::vector<int> scope_of_;
  std::vector<int8_t> lanes_of_;
  absl::flat_hash_set<int, SameValue, SameValue> known_;
  absl::flat_hash_map<LaneBits, int64_t> lane_bits_;
};

inline const Statement& Expr::statement() const { return (*builder)[index]; }

}  // namespace pullback::internal::codegen
