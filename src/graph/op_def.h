#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "graph/node.h"
#include "graph/primitive.h"
#include "graph/trait.h"

namespace pullback {
namespace internal {

// Autodiff, as offered to the rules of ops that hold subgraphs. In both directions an empty Value
// stands for zero, and a value that is not among the sources is held fixed.
struct Differentiator {
  using Transform = Values (*)(const Values& results, const Values& sources, const Values& seeds);
  Transform push_forward;  // From the sources' tangents to the results'.
  Transform pull_back;     // From the results' cotangents to the sources'.
  Transform transpose;     // pull_back, for results that are derivatives and linear in the sources.
};

// The values that a derivative is taken by, and those that move with them.
struct Motion {
  absl::flat_hash_set<ValueId> sources;
  absl::flat_hash_set<ValueId> moving;  // With the sources.
  // The nodes are a derivative already. The rest of their operands are slopes, and none is held.
  bool linear = false;
};

// One application of an op, as its rules see it.
struct Call {
  Value operator[](size_t operand) const { return operands[operand]; }
  size_t size() const { return operands.size(); }
  Value result() const { return results[0]; }

  // False if the two differ under every binding. If only a binding can tell, it is checked then.
  bool Equal(const Dim& a, const Dim& b) const;
  bool Equal(const Shape& a, const Shape& b) const;
  // The same op and attributes on other operands.
  Value Reapply(const Values& new_operands) const;

  // For derivative rules: whether a value depends on the variables, and whether it is held fixed,
  // so that its zeros are a mask and not a slope that happens to vanish.
  bool Moves(Value value) const { return motion->moving.contains(value.id()); }
  bool Holds(Value value) const { return !motion->linear && !Moves(value); }

  Builder& builder;
  const OpDef& op;
  std::span<const Value> operands;
  const Attributes& attributes;
  std::span<const Value> results = {};             // For derivative rules only.
  const Differentiator* differentiator = nullptr;  // Likewise.
  const Motion* motion = nullptr;                  // Likewise.
};

// The examples of a Vmap, as a batching rule sees them. A mapped value has one more axis than in a
// single example: its first, of `size`.
struct Batch {
  Dim size;
  std::vector<bool> mapped;  // For each operand.
  // Adds the function, for all examples at once. Any argument, and any result, may be mapped.
  Values (*replay)(Builder&, const Function&, const Values& arguments, const Dim& size);
};

// Lets a rule return one item or several.
template <typename List>
struct OneOrMore : List {
  OneOrMore(typename List::value_type item) : List{std::move(item)} {}
  OneOrMore(List items) : List(std::move(items)) {}
};

// A kernel over dense arrays. It throws Error to refuse its operands.
using HostKernel = std::function<void(const Attributes&, std::span<const TensorView> operands,
                                      std::span<const MutableTensorView> results)>;

struct Arity {
  static constexpr int kAny = std::numeric_limits<int>::max();

  Arity(int exactly) : least(exactly), most(exactly) {}
  Arity(int least, int most) : least(least), most(most) {}

  int least;
  int most;
};

// Everything about one op. A primitive has `infer`; any other op has `expand`, from which it gets
// its types, its kernels and, unless it states one, its derivative. Rules refuse by throwing Error.
struct OpDef {
  std::string name;
  std::string summary;
  Arity arity = 1;
  std::vector<AttributeSpec> attributes;
  // A literal takes its dtype from the operands at this position and after.
  int first_typed_operand = 0;
  std::vector<Trait> traits;

  Primitive primitive = Primitive::kNone;
  std::function<OneOrMore<Types>(const Call&)> infer;
  std::function<OneOrMore<Values>(const Call&)> expand;
  HostKernel kernel;  // For kHostKernel.

  // The tangents of the results, linear in those of the operands. An empty Value stands for zero.
  // A primitive without this rule is constant between its jumps.
  std::function<OneOrMore<Values>(const Call&, const Values& tangents)> jvp;
  // For an op that is linear in each operand that has a derivative: that operand's cotangent. It
  // may have the result's shape where the op broadcasts the operand.
  std::function<Value(const Call&, Value cotangent, int operand)> transpose;
  // For an op whose jvp cannot be transposed node by node: the cotangents of the wanted operands.
  std::function<Values(const Call&, const Values& cotangents, const std::vector<bool>& wanted)> vjp;
  // For a norm, which has a kink at 0 that its square has not: that square as a smooth formula of
  // the operands. It may be empty.
  std::function<Value(const Call&)> squared;

  // The op on operands of which some are mapped. Without this rule Vmap goes by the expansion, or,
  // where that would lose a stated derivative, takes the examples one by one.
  std::function<OneOrMore<Values>(const Call&, const Batch&)> batch;

  // Whether the kernel's arrays share their first axis, along which it may be called in parts.
  bool kernel_takes_rows = true;
  // Whether the kernel needs the heap for operands of these types. Null means never.
  bool (*kernel_allocates)(std::span<const Type>) = nullptr;
  // What the kernel computes, in other ops and for known sizes. Nothing if those are too large.
  Values (*expand_small)(const Call&) = nullptr;
  // Likewise for large sizes, with the work that other nodes may share as a node of its own.
  Values (*expand_large)(const Call&) = nullptr;

  bool Has(Trait trait) const { return std::ranges::count(traits, trait) > 0; }
  bool HasAttribute(std::string_view attribute) const;
};

}  // namespace internal

// The ops that a graph may use, by name.
class OpRegistry {
 public:
  // Gives the op these traits too. Throws Error if the name is taken.
  void Add(internal::OpDef op, std::initializer_list<internal::Trait> traits = {});
  // Throws Error if there is no such op.
  const internal::OpDef& At(std::string_view name) const;
  // Sorted by name.
  std::vector<const internal::OpDef*> All() const;

 private:
  absl::node_hash_map<std::string, internal::OpDef> ops_;
};

}  // namespace pullback
