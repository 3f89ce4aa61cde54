// The function is evaluated on sets of indices in place of numbers. An op that only moves elements
// moves their sets, by the plain evaluator. Any other unites them.
#include "sparse/dependence.h"

#include <algorithm>
#include <numeric>

#include "base/strided.h"
#include "graph/control_flow.h"
#include "graph/function.h"
#include "ops/array/reduction.h"
#include "ops/array/view_map.h"
#include "reference/evaluate_node.h"
#include "sparse/index_sets.h"

namespace pullback::internal {
namespace {

// What is known of an array.
struct Knowledge {
  std::optional<Tensor> sets;      // Nothing if all are empty.
  std::optional<Tensor> constant;  // Its numbers, if they are the same for all inputs.
};
using Operands = std::vector<const Knowledge*>;

Tensor Positions(const Extents& shape) {
  Tensor positions(kInt64, shape);
  std::iota(positions.values<int64_t>().begin(), positions.values<int64_t>().end(), int64_t{0});
  return positions;
}

Tensor Spread(const Tensor& x, const Extents& shape) {
  return Tensor(TensorView(x.dtype(), x.data(), shape,
                           BroadcastMap(IndexMap::Dense(x.shape()), shape).strides));
}

Tensor Moved(Node node, const std::vector<const Tensor*>& operands) {
  node.types[0].dtype = kInt64;
  return std::move(EvaluateNode(node, operands)[0]);
}

class Analysis {
 public:
  IndexLists Run(const Function& linear) {
    std::vector<Knowledge> arguments(linear.argument_count);
    arguments[0].sets.emplace(kInt64, ToExtents(linear.nodes[0].types[0].shape));
    for (int index = 0; SetId & set : arguments[0].sets->values<SetId>()) {
      set = sets_.Single(index++);
    }
    const Tensor result = SetsOf(Propagate(linear, arguments)[0], linear.TypeOf(linear.results[0]));
    IndexLists lists;
    for (const SetId set : result.values<SetId>()) lists.push_back(sets_.Indices(set));
    return lists;
  }

 private:
  static Tensor SetsOf(const Knowledge& known, const Type& type) {
    return known.sets ? *known.sets : Tensor(kInt64, ToExtents(type.shape));
  }

  // The sets of a result, as they are collected for each of its elements.
  struct Terms {
    explicit Terms(Extents result) : shape(std::move(result)), of(ElementCount(shape)) {}

    // Each of `sets` goes to the element that `targets` names in its place.
    void Add(const Tensor& sets, const Tensor& targets) {
      for (size_t i = 0; const SetId set : sets.values<SetId>()) {
        const int64_t target = targets.values<int64_t>()[i++];
        if (set != 0) of[target].push_back(set);
      }
    }

    Extents shape;
    std::vector<std::vector<SetId>> of;
  };

  Tensor Unite(Terms terms) {
    Tensor united(kInt64, terms.shape);
    for (size_t i = 0; SetId & set : united.values<SetId>()) {
      set = sets_.Unite(std::move(terms.of[i++]));
    }
    return united;
  }

  // The union over the axes on which `kept` has size 1.
  Tensor Reduced(const Tensor& sets, const Extents& kept) {
    Terms terms(kept);
    terms.Add(sets, Spread(Positions(kept), sets.shape()));
    return Unite(std::move(terms));
  }

  std::vector<Knowledge> Propagate(const Function& function,
                                   const std::vector<Knowledge>& arguments) {
    std::vector<std::vector<Knowledge>> known;
    known.reserve(function.nodes.size());
    for (const Knowledge& argument : arguments) known.push_back({argument});
    std::vector<int> uses = CountUses(function);
    for (const Node& node : std::span(function.nodes).subspan(arguments.size())) {
      Operands operands;
      for (const ValueId id : node.operands) operands.push_back(&known[id.node][id.result]);
      known.push_back(Through(function, node, operands));
      for (const ValueId id : node.operands) {
        if (--uses[id.node] == 0) known[id.node].clear();
      }
    }
    std::vector<Knowledge> results;
    for (const ValueId id : function.results) results.push_back(known[id.node][id.result]);
    return results;
  }

  static std::vector<Knowledge> Folded(const Node& node, const Operands& operands) {
    std::vector<Knowledge> results(node.types.size());
    if (node.op->primitive == Primitive::kConstant) {
      results[0].constant = *node.attributes.Get<TensorPtr>("value");
    }
    if (node.op->primitive == Primitive::kDimValue) {
      results[0].constant =
          Tensor::Scalar(node.attributes.Get<Dim>("dim").size()).Cast(node.types[0].dtype);
    }
    std::vector<const Tensor*> constants;
    for (const Knowledge* operand : operands) {
      if (operand->constant) constants.push_back(&*operand->constant);
    }
    if (IsLeaf(node.op->primitive) || IsControlFlow(node.op->primitive) ||
        constants.size() < operands.size()) {
      return results;
    }
    // A node that fails may lie in a branch that is never taken.
    absl::StatusOr<std::vector<Tensor>> values =
        CatchErrors([&] { return EvaluateNode(node, constants); });
    for (size_t i = 0; values.ok() && i < results.size(); ++i) {
      results[i].constant = std::move((*values)[i]);
    }
    return results;
  }

  std::vector<Knowledge> Through(const Function& function, const Node& node,
                                 const Operands& operands) {
    const Primitive primitive = node.op->primitive;
    if (std::ranges::none_of(operands,
                             [](const Knowledge* operand) { return operand->sets.has_value(); })) {
      return Folded(node, operands);
    }
    if (primitive == Primitive::kScan) return ThroughScan(node, operands);
    if (primitive == Primitive::kCond) return ThroughCond(node, operands);
    std::vector<Tensor> sets;
    for (size_t i = 0; i < operands.size(); ++i) {
      sets.push_back(SetsOf(*operands[i], function.TypeOf(node.operands[i])));
    }
    std::vector<Knowledge> results(node.types.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const Extents shape = ToExtents(node.types[i].shape);
      if (IsFloat(node.types[i].dtype) && ElementCount(shape) > 0) {
        results[i].sets = ResultSets(node, operands, sets, shape);
      }
    }
    return results;
  }

  Tensor ResultSets(const Node& node, const Operands& operands, const std::vector<Tensor>& sets,
                    const Extents& shape) {
    using enum Primitive;
    const Primitive primitive = node.op->primitive;
    if (IsElementwise(primitive)) return Elementwise(primitive, operands, sets, shape);
    if (IsView(primitive) || primitive == kConcat) {
      std::vector<const Tensor*> parts;
      for (const Tensor& part : sets) parts.push_back(&part);
      return Moved(node, parts);
    }
    if (primitive == kBatchMatMul) return Product(operands, sets, shape);
    if (primitive == kGatherRows || primitive == kScatterAddRows) {
      return Indexed(node, sets[0], operands[1]->constant, shape);
    }
    Terms terms(shape);
    if (IsReduction(primitive)) {
      terms.Add(sets[0],
                Spread(Positions(ToExtents(
                           Reduction(ToShape(sets[0].shape()), node.attributes).KeptShape())),
                       sets[0].shape()));
    } else if (primitive == kOverlapAdd) {
      const Tensor positions = Positions(shape);
      terms.Add(sets[0], Tensor(TensorView(kInt64, positions.data(), sets[0].shape(),
                                           OverlapMap(node).strides)));
    } else {
      return Opaque(primitive == kHostKernel && node.op->kernel_takes_rows, sets, shape);
    }
    return Unite(std::move(terms));
  }

  // A constant can rule an operand out: a factor of 0, or the condition of a choice.
  Tensor Elementwise(Primitive primitive, const Operands& operands, const std::vector<Tensor>& sets,
                     const Extents& shape) {
    Terms terms(shape);
    const bool product = primitive == Primitive::kMul || primitive == Primitive::kMulOrZero;
    for (size_t i = 0; i < sets.size(); ++i) {
      Tensor spread = Spread(sets[i], shape);
      const Knowledge& gate = *operands[product ? 1 - i : 0];
      if (gate.constant && (product || primitive == Primitive::kWhere)) {
        for (size_t k = 0; const double value : Spread(*gate.constant, shape).ToDoubles()) {
          if ((value == 0) != (i == 2)) spread.values<SetId>()[k] = 0;
          ++k;
        }
      }
      terms.Add(spread, Positions(shape));
    }
    return Unite(std::move(terms));
  }

  // One operand is free of sets. Where it is a constant, its zeros count.
  Tensor Product(const Operands& operands, const std::vector<Tensor>& sets, const Extents& shape) {
    const size_t moving = operands[0]->sets ? 0 : 1;
    const Knowledge& other = *operands[1 - moving];
    if (!other.constant || other.sets) {
      Terms terms(shape);
      for (size_t side = 0; side < 2; ++side) {
        Extents kept = sets[side].shape();
        kept[kept.size() - 1 - side] = 1;
        terms.Add(Spread(Reduced(sets[side], kept), shape), Positions(shape));
      }
      return Unite(std::move(terms));
    }
    const int64_t rows = shape[shape.size() - 2];
    const int64_t inner = sets[0].shape().back();
    const int64_t columns = shape.back();
    const std::vector<double> factors = other.constant->ToDoubles();
    Terms terms(shape);
    for (int64_t place = 0; place < std::ssize(terms.of); ++place) {
      for (int64_t k = 0; k < inner; ++k) {
        const std::array at = {place / columns * inner + k,
                               (place / columns / rows * inner + k) * columns + place % columns};
        if (factors[at[1 - moving]] != 0) {
          terms.of[place].push_back(sets[moving].values<SetId>()[at[moving]]);
        }
      }
    }
    return Unite(std::move(terms));
  }

  // Indices that are not constant may pick any row.
  Tensor Indexed(const Node& node, const Tensor& sets, const std::optional<Tensor>& indices,
                 const Extents& shape) {
    if (!indices) return Spread(Reduced(sets, {shape[0], 1, shape[2]}), shape);
    if (node.op->primitive == Primitive::kGatherRows) return Moved(node, {&sets, &*indices});
    const OpDef gather = {.primitive = Primitive::kGatherRows};
    const Tensor positions = Positions(shape);
    Terms terms(shape);
    terms.Add(sets, Moved({.op = &gather, .types = {TypeOf(sets)}}, {&positions, &*indices}));
    return Unite(std::move(terms));
  }

  // Everything may depend on everything, or on everything in its row.
  Tensor Opaque(bool by_rows, const std::vector<Tensor>& sets, const Extents& shape) {
    const auto kept = [&](size_t rank) {
      Extents ones(rank, 1);
      if (by_rows) ones[0] = shape[0];
      return ones;
    };
    Terms terms(kept(shape.size()));
    for (const Tensor& operand : sets) {
      terms.Add(operand, Spread(Positions(kept(operand.rank())), operand.shape()));
    }
    return Spread(Unite(std::move(terms)), shape);
  }

  std::vector<Knowledge> ThroughCond(const Node& node, const Operands& operands) {
    std::vector<Knowledge> arguments;
    for (const Knowledge* operand : std::span(operands).subspan(1)) arguments.push_back(*operand);
    const std::array branches = {Propagate(*node.attributes.Get<FunctionPtr>("then"), arguments),
                                 Propagate(*node.attributes.Get<FunctionPtr>("else"), arguments)};
    std::vector<Knowledge> results(node.types.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (!branches[0][i].sets && !branches[1][i].sets) continue;
      Terms terms(ToExtents(node.types[i].shape));
      for (const auto& branch : branches) {
        terms.Add(SetsOf(branch[i], node.types[i]), Positions(terms.shape));
      }
      results[i].sets = Unite(std::move(terms));
    }
    return results;
  }

  std::vector<Knowledge> ThroughScan(const Node& node, const Operands& operands) {
    const ScanForm scan(node.attributes);
    std::vector<Knowledge> arguments;
    for (const Knowledge* operand : operands) arguments.push_back(*operand);
    std::vector<Knowledge> results(node.types.size());
    for (int64_t i = 0; i < scan.length.size(); ++i) {
      const int64_t position = scan.reverse ? scan.length.size() - 1 - i : i;
      for (size_t k = scan.carries; k < scan.carries + scan.sequences; ++k) {
        if (operands[k]->sets) arguments[k].sets = Tensor(RowOf(*operands[k]->sets, position));
        if (operands[k]->constant) {
          arguments[k].constant = Tensor(RowOf(*operands[k]->constant, position));
        }
      }
      const std::vector<Knowledge> step = Propagate(*scan.body, arguments);
      std::copy_n(step.begin(), scan.carries, arguments.begin());
      for (size_t k = scan.carries; k < step.size(); ++k) {
        if (!step[k].sets) continue;
        if (!results[k].sets) results[k].sets.emplace(kInt64, ToExtents(node.types[k].shape));
        CopyElements(*step[k].sets, RowOf(*results[k].sets, position));
      }
    }
    std::copy_n(arguments.begin(), scan.carries, results.begin());
    return results;
  }

  IndexSets sets_;
};

}  // namespace

IndexLists FindDependence(const Function& linear) { return Analysis().Run(linear); }

}  // namespace pullback::internal
