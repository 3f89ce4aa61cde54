#include "passes/emitter.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "absl/hash/hash.h"
#include "base/error.h"
#include "ops/array/update_rows.h"
#include "ops/provenance.h"
#include "passes/algebra.h"
#include "reference/evaluate_node.h"

namespace pullback::internal {
namespace {

// Folding uses the slow reference evaluator, and its results stay in memory.
constexpr int64_t kMostElementsFolded = 1 << 14;
// Larger constants are the same only if they are one tensor.
constexpr int64_t kMostBytesCompared = 256;

absl::string_view SmallContents(const Tensor& tensor) {
  const bool small = tensor.byte_size() <= kMostBytesCompared;
  return {static_cast<const char*>(tensor.data()),
          small ? static_cast<size_t>(tensor.byte_size()) : 0};
}

size_t HashOf(const Attribute& attribute) {
  const auto hash_dim = [](size_t hash, const Dim& dim) { return absl::HashOf(hash, dim.size()); };
  return std::visit(
      [&]<typename T>(const T& value) {
        if constexpr (std::same_as<T, Dim>) {
          return hash_dim(0, value);
        } else if constexpr (std::same_as<T, Shape>) {
          return std::accumulate(value.begin(), value.end(), size_t{0}, hash_dim);
        } else if constexpr (std::same_as<T, TensorPtr>) {
          return SmallContents(*value).empty() ? absl::HashOf(value)
                                               : absl::HashOf(SmallContents(*value));
        } else {
          return absl::HashOf(value);
        }
      },
      attribute);
}

// A broadcast costs nothing as a view, and draws must not be frozen.
bool IsWorthFolding(Primitive p) {
  return !IsLeaf(p) && !IsControlFlow(p) && p != Primitive::kBroadcast &&
         p != Primitive::kWindows && p != Primitive::kUniformDraws;
}

}  // namespace

bool SameAttributes(const OpDef& op, const Attributes& a, const Attributes& b) {
  if (a == b) return true;
  if (op.primitive != Primitive::kConstant) return false;
  const Tensor& x = *a.Get<TensorPtr>("value");
  const Tensor& y = *b.Get<TensorPtr>("value");
  return x.dtype() == y.dtype() && x.shape() == y.shape() && !SmallContents(x).empty() &&
         SmallContents(x) == SmallContents(y);
}

const Tensor* ConstantOf(Value value) {
  const Node& node = NodeOf(value);
  return node.op->primitive == Primitive::kConstant ? node.attributes.Get<TensorPtr>("value").get()
                                                    : nullptr;
}

Values Emitter::Emit(const OpDef& op, const Values& operands, const Attributes& attributes) {
  // Two unwritten tables are two places in memory.
  if (op.primitive == Primitive::kArgument || IsUnwritten(op)) {
    return builder_.Add(op, operands, attributes);
  }
  if (const Value simpler = ApplyIdentities(*this, op, operands, attributes); simpler.ok()) {
    return {simpler};
  }

  const std::vector<ValueId> ids = IdsOf(operands);
  size_t hash = absl::HashOf(&op, ids);
  for (const auto& [name, attribute] : attributes) hash = absl::HashOf(hash, HashOf(attribute));
  for (const Added& earlier : added_[hash]) {
    const Node& node = builder_.nodes()[earlier.node];
    if (node.op == &op && std::ranges::equal(node.operands, ids) &&
        SameAttributes(op, node.attributes, attributes)) {
      return {earlier.results.begin(), earlier.results.end()};
    }
  }
  const int node = builder_.node_count();
  Values results = FoldIfConstant(builder_.Add(op, operands, attributes));
  added_[hash].push_back({node, {results.begin(), results.end()}});
  return results;
}

Value Emitter::Emit(std::string_view op, const Values& operands, const Attributes& attributes) {
  const OpDef& def = builder_.ops()->At(op);
  return Emit(def, operands, Complete(attributes, def.attributes))[0];
}

Value Emitter::Constant(Tensor tensor) {
  // A mask that is the same everywhere becomes one bool, which the identities know.
  if (tensor.dtype() == kBool && tensor.size() > 1) {
    const std::span<const bool> bools = std::as_const(tensor).values<bool>();
    if (std::ranges::count(bools, !bools[0]) == 0) {
      return Emit("Broadcast", {Scalar(bools[0] ? 1 : 0, kBool)},
                  {{"shape", ToShape(tensor.shape())}});
    }
  }
  return Emit("Constant", {}, {{"value", std::make_shared<const Tensor>(std::move(tensor))}});
}

Values Emitter::FoldIfConstant(Values results) {
  const Node& node = NodeOf(results[0]);
  if (!IsWorthFolding(node.op->primitive) || node.op->Has(Trait::kPrints) ||
      node.op->Has(Trait::kSends)) {
    return results;
  }
  if (node.op->primitive == Primitive::kHostKernel && !node.op->kernel) return results;
  const auto is_small = [](const Type& type) {
    return ElementCount(type.shape).size() <= kMostElementsFolded;
  };
  const auto is_repeat = [](Value x) { return NodeOf(x).op->primitive == Primitive::kBroadcast; };
  const auto is_small_constant = [&](ValueId id) {
    const Value x(&builder_, id);
    return ConstantOf(is_repeat(x) ? OperandOf(x) : x) != nullptr && is_small(TypeOf(x));
  };
  if (!std::ranges::all_of(node.operands, is_small_constant) ||
      !std::ranges::all_of(node.types, is_small)) {
    return results;
  }
  std::deque<Tensor> repeats;
  std::vector<const Tensor*> operands;
  for (const Value x : builder_.ValuesOf(node.operands)) {
    const std::vector<const Tensor*> repeated = {is_repeat(x) ? ConstantOf(OperandOf(x)) : nullptr};
    operands.push_back(is_repeat(x) ? &repeats.emplace_back(EvaluateNode(NodeOf(x), repeated)[0])
                                    : ConstantOf(x));
  }
  // A node that fails is left to the run, which may never take its branch.
  absl::StatusOr<std::vector<Tensor>> folded =
      CatchErrors([&] { return EvaluateNode(node, operands); });
  for (size_t i = 0; folded.ok() && i < results.size(); ++i) {
    results[i] = Constant(std::move((*folded)[i]));
  }
  return results;
}

}  // namespace pullback::internal
