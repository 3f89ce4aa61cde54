#include "reference/evaluate_node.h"

#include <Eigen/Core>
#include <numeric>

#include "base/strided.h"
#include "base/visit_dtype.h"
#include "graph/failure.h"
#include "graph/scalar_math.h"
#include "ops/array/reduction.h"
#include "ops/array/view_map.h"

namespace pullback::internal {
namespace {

using Inputs = std::span<const Tensor* const>;

MutableTensorView Mapped(const Tensor& tensor, const IndexMap& map) {
  auto* data = static_cast<std::byte*>(const_cast<void*>(tensor.data()));
  return {tensor.dtype(), data + map.offset * SizeOf(tensor.dtype()), map.shape, map.strides};
}

[[noreturn]] void Refuse(const Node& node, Inputs operands) {
  std::vector<Type> types;
  for (const Tensor* operand : operands) types.push_back(TypeOf(*operand));
  Fail(FailureOf(node, types));
}

// The operands have the result's shape. False if one of their elements is refused.
template <Primitive kOp, typename T>
bool MapElements(std::span<const Tensor> operands, Tensor& result) {
  auto* results = static_cast<ResultOf<kOp, T>*>(result.data());
  for (int64_t i = 0, count = result.size(); i < count; ++i) {
    const auto at = [&]<typename Element>(size_t operand) {
      return static_cast<const Element*>(operands[operand].data())[i];
    };
    if (!ApplyToElement<kOp, T>(at, results[i])) return false;
  }
  return true;
}

void EvaluateElementwise(const Node& node, Inputs operands, Tensor& result) {
  std::vector<Tensor> spread;
  for (const Tensor* operand : operands) {
    spread.emplace_back(
        Mapped(*operand, BroadcastMap(IndexMap::Dense(operand->shape()), result.shape())));
  }
  const Primitive primitive = node.op->primitive;
  const DType dtype = operands[primitive == Primitive::kWhere ? 1 : 0]->dtype();
  const bool done = VisitArithmetic(dtype, [&]<typename T>() {
    return VisitElementwise<bool>(primitive, [&]<Primitive kOp>() {
      if constexpr (IsDefinedFor<kOp, T>()) return MapElements<kOp, T>(spread, result);
      return false;
    });
  });
  if (!done) Refuse(node, operands);
}

// Combines each element of `from` into the element of `to` at the same index, in float64 for
// floats.
template <Primitive kCombine, typename T>
void CombineInto(const Tensor& from, const IndexMap& map, Tensor& to) {
  using Wide = std::conditional_t<std::floating_point<T>, double, T>;
  Tensor wide(kDTypeOf<Wide>, to.shape());
  const std::span<Wide> totals = wide.values<Wide>();
  std::ranges::fill(totals, IdentityOf<kCombine, Wide>());
  Extents index(from.rank(), 0);
  for (const T element : from.values<T>()) {
    Wide& total = totals[OffsetOf(index, map.strides)];
    total = ScalarApply<kCombine, Wide>(total, element);
    NextIndex(index, from.shape());
  }
  to = wide.Cast(to.dtype());
}

void EvaluateReduction(const Node& node, const Tensor& x, Tensor& result) {
  const Extents kept = ToExtents(Reduction(ToShape(x.shape()), node.attributes).KeptShape());
  VisitArithmetic(x.dtype(), [&]<typename Number>() {
    VisitCombiner<Number>(node.op->primitive, [&]<Primitive kCombine, typename T>() {
      CombineInto<kCombine, T>(x, BroadcastMap(IndexMap::Dense(kept), x.shape()), result);
    });
  });
}

void EvaluateOverlapAdd(const Node& node, const Tensor& x, Tensor& result) {
  const IndexMap windows = OverlapMap(node);
  VisitArithmetic(x.dtype(),
                  [&]<typename T>() { CombineInto<Primitive::kAdd, T>(x, windows, result); });
}

void EvaluateConcat(const Node& node, Inputs parts, Tensor& result) {
  const int64_t axis = NormalizeAxis(node.attributes.Int("axis"), node.types[0].shape);
  IndexMap place = IndexMap::Dense(result.shape());
  for (const Tensor* part : parts) {
    place.shape = part->shape();
    CopyElements(*part, Mapped(result, place));
    place.offset += place.shape[axis] * place.strides[axis];
  }
}

template <typename T>
void MultiplyBatches(const Tensor& a, const Tensor& b, Tensor& result) {
  using Number = decltype(Wrapping(T()));
  using Matrix = Eigen::Matrix<Number, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const int64_t rows = a.shape()[a.rank() - 2];
  const int64_t inner = a.shape().back();
  const int64_t columns = b.shape().back();
  for (int64_t i = 0; i < result.size() / (rows * columns); ++i) {
    const Eigen::Map<const Matrix> left(static_cast<const Number*>(a.data()) + i * rows * inner,
                                        rows, inner);
    const Eigen::Map<const Matrix> right(static_cast<const Number*>(b.data()) + i * inner * columns,
                                         inner, columns);
    Eigen::Map<Matrix>(static_cast<Number*>(result.data()) + i * rows * columns, rows, columns) =
        left.lazyProduct(right);
  }
}

// `listed` is [b, m, k] and `indexed` is [b, n, k]. Calls visit(place in listed, place in indexed).
void ForEachPick(const Node& node, Inputs operands, const Tensor& listed, const Tensor& indexed,
                 absl::FunctionRef<void(int64_t, int64_t)> visit) {
  const int64_t count = indexed.shape()[1];
  const int64_t width = indexed.shape()[2];
  for (int64_t place = 0; place < listed.size(); ++place) {
    const int64_t index = operands[1]->values<int64_t>()[place / width];
    if (index < -count || index >= count) Refuse(node, operands);
    const int64_t batch = place / width / listed.shape()[1];
    visit(place, (batch * count + (index + count) % count) * width + place % width);
  }
}

void EvaluateGather(const Node& node, Inputs operands, Tensor& result) {
  ForEachPick(node, operands, result, *operands[0], [&](int64_t to, int64_t from) {
    CopyElements(Mapped(*operands[0], {from}), Mapped(result, {to}));
  });
}

void EvaluateScatterAdd(const Node& node, Inputs operands, Tensor& result) {
  VisitArithmetic(result.dtype(), [&]<typename T>() {
    ForEachPick(node, operands, *operands[0], result, [&](int64_t from, int64_t to) {
      T& sum = result.values<T>()[to];
      sum = ScalarApply<Primitive::kAdd>(sum, operands[0]->values<T>()[from]);
    });
  });
}

void EvaluateInto(const Node& node, Inputs operands, Tensor& result) {
  using enum Primitive;
  const Primitive primitive = node.op->primitive;
  if (primitive == kCast) {
    result = operands[0]->Cast(result.dtype());
  } else if (IsElementwise(primitive)) {
    EvaluateElementwise(node, operands, result);
  } else if (IsView(primitive)) {
    CopyElements(
        Mapped(*operands[0], ApplyView(node, IndexMap::Dense(operands[0]->shape())).value()),
        result);
  } else if (IsReduction(primitive)) {
    EvaluateReduction(node, *operands[0], result);
  } else if (primitive == kIota) {
    Tensor counted(kInt64, result.shape());
    std::iota(counted.values<int64_t>().begin(), counted.values<int64_t>().end(), int64_t{0});
    result = counted.Cast(result.dtype());
  } else if (primitive == kUniformDraws) {
    const int64_t each = result.size() / operands[0]->size();
    for (int64_t i = 0; i < result.size(); ++i) {
      result.values<float>()[i] = UniformDraw(operands[0]->values<int64_t>()[i / each], i % each);
    }
  } else if (primitive == kConcat) {
    EvaluateConcat(node, operands, result);
  } else if (primitive == kOverlapAdd) {
    EvaluateOverlapAdd(node, *operands[0], result);
  } else if (primitive == kGatherRows) {
    EvaluateGather(node, operands, result);
  } else if (primitive == kScatterAddRows) {
    EvaluateScatterAdd(node, operands, result);
  } else {
    VisitArithmetic(result.dtype(), [&]<typename T>() {
      if constexpr (!std::same_as<T, bool>) MultiplyBatches<T>(*operands[0], *operands[1], result);
    });
  }
}

}  // namespace

std::vector<Tensor> EvaluateNode(const Node& node, Inputs operands) {
  std::vector<Tensor> results;
  for (const Type& type : node.types) results.emplace_back(type.dtype, ToExtents(type.shape));
  if (std::ranges::all_of(results, [](const Tensor& result) { return result.size() == 0; })) {
    return results;
  }
  if (node.op->primitive == Primitive::kHostKernel) {
    std::vector<TensorView> views;
    for (const Tensor* operand : operands) views.emplace_back(*operand);
    node.op->kernel(node.attributes, views,
                    std::vector<MutableTensorView>(results.begin(), results.end()));
  } else {
    EvaluateInto(node, operands, results[0]);
  }
  return results;
}

}  // namespace pullback::internal
