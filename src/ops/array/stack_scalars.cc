// Traced code takes a matrix product apart, adds to each element, and stacks them for the next one.
// As arrays, that fills the lanes, and its gradient pads no element to the size of the whole.
#include "pullback/real/stack_scalars.h"

#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_map.h"
#include "ops/provenance.h"
#include "ops/rules.h"
#include "pullback/ops/index.h"
#include "pullback/ops/slice.h"

namespace pullback {
namespace internal {
namespace {

class Stacker {
 public:
  explicit Stacker(Builder& builder) : builder_(builder) {}

  Value Vector(const Values& scalars) {
    const Value whole = FromArrays(scalars, 0);
    return whole.ok() ? whole : BroadcastIfNeeded(AsTheyAre(scalars), {scalars.size()});
  }

 private:
  // Further back, the scalars are more likely to have other uses, which would repeat the work.
  static constexpr int kMostSteps = 8;

  // Empty unless an array lies behind them. Equal lists give one value, so x·x stays a square.
  Value FromArrays(const Values& scalars, int depth) {
    std::vector<ValueId> key = IdsOf(scalars);
    if (const auto known = done_.find(key); known != done_.end()) return known->second;
    const Node& first = NodeOf(scalars[0]);
    const auto is_alike = [&](Value x) {
      return NodeOf(x).op == first.op && x.dtype() == kFloat64;
    };
    Value whole;
    if (!IsRepeated(scalars) && std::ranges::all_of(scalars, is_alike)) {
      const Override origin(builder_.context.origin, first.origin);
      if (first.op == &builder_.ops()->At("Select")) {
        whole = Picked(scalars);
      } else if (IsElementwise(first.op->primitive) && first.attributes == Attributes() &&
                 depth < kMostSteps) {
        whole = Applied(first, scalars, depth);
      }
    }
    return done_[std::move(key)] = whole;
  }

  Value Picked(const Values& scalars) {
    const Value array = OperandOf(scalars[0]);
    std::vector<int64_t> indices;
    bool in_order = array.dim(0) == scalars.size();
    for (const Value x : scalars) {
      if (OperandOf(x).id() != array.id()) return {};
      indices.push_back(NodeOf(x).attributes.Int("index"));
      in_order &= indices.back() == std::ssize(indices) - 1;
    }
    return in_order ? array : Gather(array, builder_.AddConstant(Tensor(TensorView(indices))));
  }

  Value Applied(const Node& first, const Values& scalars, int depth) {
    std::vector<Values> columns(first.operands.size());
    Values operands;
    for (Values& column : columns) {
      for (const Value x : scalars) column.push_back(OperandOf(x, operands.size()));
      operands.push_back(FromArrays(column, depth + 1));
    }
    if (std::ranges::none_of(operands, &Value::ok)) return {};
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!operands[i].ok()) operands[i] = AsTheyAre(columns[i]);
    }
    return builder_.Add(*first.op, operands, {})[0];
  }

  static bool IsRepeated(const Values& scalars) {
    return std::ranges::all_of(scalars, [&](Value x) { return x.id() == scalars[0].id(); });
  }

  // A vector, or the scalar that they all are.
  Value AsTheyAre(const Values& scalars) {
    if (IsRepeated(scalars)) return scalars[0];
    std::vector<double> numbers;
    for (const Value x : scalars) {
      if (x.dtype() != kFloat64 || !LiteralOf(x)) return Stack(scalars);
      numbers.push_back(*LiteralOf(x));
    }
    const auto bits = [](double x) { return std::bit_cast<uint64_t>(x); };
    const bool equal = std::ranges::count(numbers, bits(numbers[0]), bits) == std::ssize(numbers);
    return equal ? scalars[0] : builder_.AddConstant(Tensor(TensorView(numbers)));
  }

  Builder& builder_;
  absl::flat_hash_map<std::vector<ValueId>, Value> done_;
};

}  // namespace
}  // namespace internal

Value StackScalars(const Values& scalars, Operand peer) {
  return internal::Build("Stack", {peer}, [&](internal::Builder& builder) {
    if (scalars.empty()) return builder.AddConstant(Tensor(kFloat64, {0}));
    Values resolved;
    for (const Value x : scalars) {
      const Value value = resolved.emplace_back(Resolve(builder, x, kFloat64));
      builder.RequireOwn(value);
      internal::Require(value.dtype() == kFloat64 && value.rank() == 0,
                        "needs float64 scalars, not ", internal::TypeOf(value));
    }
    return internal::Stacker(builder).Vector(resolved);
  });
}

}  // namespace pullback
