#include "ops/rules.h"

#include <algorithm>
#include <numeric>

#include "base/visit_dtype.h"

namespace pullback::internal {
namespace {

// [batch, 1] against [batch] is legal in NumPy, and nearly always a slip.
void RefuseRepeatedName(const Shape& a, const Shape& b, const Shape& result) {
  for (const Dim& dim : result) {
    if (dim.is_known()) continue;
    const auto count = [&](const Shape& shape) { return std::ranges::count(shape, dim); };
    Require(count(result) <= std::max(count(a), count(b)), "broadcasting ", a, " against ", b,
            " would give ", result, "; Reshape one of them, to the same rank if that is meant");
  }
}

}  // namespace

DType SharedDType(std::span<const Value> values) {
  const DType dtype = values[0].dtype();
  for (const Value value : values) {
    Require(value.dtype() == dtype, "dtypes differ: ", dtype, " and ", value.dtype(),
            "; Cast one of them");
  }
  return dtype;
}

DType SharedDType(std::span<const Value> values, Domain domain) {
  const DType dtype = SharedDType(values);
  Require(IsArithmetic(dtype), dtype, " is only for storage; Cast it first");
  const auto require = [&](bool holds, const char* wanted) {
    Require(holds, "needs ", wanted, ", not ", dtype, "; Cast it first");
  };
  if (domain == Domain::kFloats) require(IsFloat(dtype), "float32 or float64");
  if (domain == Domain::kNumbers) require(dtype != kBool, "numbers");
  if (domain == Domain::kIntegers) require(IsInteger(dtype), "int32 or int64");
  if (domain == Domain::kBools) require(dtype == kBool, "bool");
  return dtype;
}

Shape BroadcastShapes(const Call& call, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t axis = result.size() - shorter.size(); const Dim& other : shorter) {
    Dim& dim = result[axis++];
    if (other == 1) continue;
    Require(dim == 1 || call.Equal(dim, other), "shapes do not broadcast: ", a, " and ", b);
    if (dim == 1 || other.is_known()) dim = other;
  }
  if (a.size() != b.size()) RefuseRepeatedName(a, b, result);
  return result;
}

Shape BroadcastOperandShapes(const Call& call) {
  Shape shape = call[0].shape();
  for (const Value operand : call.operands.subspan(1)) {
    shape = BroadcastShapes(call, shape, operand.shape());
  }
  return shape;
}

bool MayBeEqual(const Shape& given, const Shape& wanted) {
  return std::ranges::equal(given, wanted, [](const Dim& a, const Dim& b) {
    return a == b || (a != 1 && !(a - b).is_known());
  });
}

bool BroadcastsTo(const Call& call, const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [&](const Dim& a, const Dim& b) { return a == 1 || call.Equal(a, b); });
}

int64_t AxisOf(const Call& call, Value x) {
  return NormalizeAxis(call.attributes.Int("axis"), x.shape());
}

Ints PermutationOf(const Attributes& attributes, const Shape& shape) {
  Ints permutation = attributes.Get<Ints>("permutation");
  Ints identity(shape.size());
  std::iota(identity.begin(), identity.end(), 0);
  if (permutation.empty()) return {identity.rbegin(), identity.rend()};
  for (int64_t& axis : permutation) axis = NormalizeAxis(axis, shape);
  Require(std::ranges::is_permutation(permutation, identity),
          Extents(permutation.begin(), permutation.end()), " is not a permutation of the axes of ",
          shape);
  return permutation;
}

Dim SizeOfAxes(const Shape& shape, int64_t first, int64_t last) {
  return ElementCount(Shape(shape.begin() + first, shape.begin() + last));
}

Shape Replaced(Shape shape, int64_t axis, const Shape& dims) {
  shape.insert(shape.erase(shape.begin() + axis), dims.begin(), dims.end());
  return shape;
}

Shape BatchOf(Value matrices) {
  Require(matrices.rank() >= 2, "needs a matrix, not ", matrices.shape());
  return {matrices.shape().begin(), matrices.shape().end() - 2};
}

Shape Joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Value Full(Builder& builder, const Type& type, double fill) {
  return BroadcastIfNeeded(Resolve(builder, fill, type.dtype), type.shape);
}

Value Iota(Builder& builder, const Dim& size, DType dtype) {
  return builder.Add("Iota", {}, {{"size", size}, {"dtype", dtype}});
}

Value DimValue(Builder& builder, const Dim& dim, DType dtype) {
  return builder.Add("DimValue", {}, {{"dim", dim}, {"dtype", dtype}});
}

Value ScalarLike(Value like, const Operand& literal) {
  return Resolve(*like.builder(), literal, like.dtype());
}

Value CastIfNeeded(Value x, DType dtype) { return x.dtype() == dtype ? x : Cast(x, dtype); }

Value BroadcastIfNeeded(Value x, const Shape& shape) {
  return x.shape() == shape ? x : Broadcast(x, shape);
}

Value ReshapeIfNeeded(Value x, const Shape& shape) {
  return x.shape() == shape ? x : Reshape(x, shape);
}

Value InRank(Value x, int64_t rank) {
  return x.rank() >= rank ? x : Reshape(x, Joined(Shape(rank - x.rank(), 1), x.shape()));
}

Value AsIndices(Value indices) {
  RequireDomain(indices, Domain::kIntegers);
  return CastIfNeeded(indices, kInt64);
}

Value CheckedIndices(Value indices, const Dim& count, std::string_view what) {
  const Value wide = AsIndices(indices);
  return Check(wide, (wide >= 0) & (wide < DimValue(*wide.builder(), count, kInt64)),
               Text(what, " is outside [0, ", count, ")"));
}

Value AddTerms(Value a, Value b) {
  if (!a.ok() || !b.ok()) return a.ok() ? a : b;
  return a + b;
}

Value OrZeros(Value tangent, Value like) {
  return tangent.ok() ? tangent : Full(*like.builder(), TypeOf(like), 0);
}

JvpRule FromPartials(std::vector<Partial> partials) {
  return [partials = std::move(partials)](const Call& call, const Values& tangents) {
    Value sum;
    for (size_t i = 0; i < tangents.size(); ++i) {
      if (!tangents[i].ok() || !partials[i]) continue;
      sum = AddTerms(sum, tangents[i] * partials[i](call));
    }
    return sum;
  };
}

JvpRule FromSlope(Slope slope) {
  return FromPartials(
      {[slope = std::move(slope)](const Call& call) { return slope(call[0], call.result()); }});
}

OneOrMore<Values> LinearJvp(const Call& call, const Values& tangents) {
  Values first(call.size());
  first[0] = tangents[0];
  return MultilinearJvp(call, first);
}

OneOrMore<Values> MultilinearJvp(const Call& call, const Values& tangents) {
  Value sum;
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i].ok()) continue;
    Values operands(call.operands.begin(), call.operands.end());
    operands[i] = tangents[i];
    sum = AddTerms(sum, call.Reapply(operands));
  }
  return sum;
}

OpDef ElementwisePrimitive(std::string name, std::string summary, Primitive primitive,
                           Domain domain, JvpRule jvp, decltype(OpDef::transpose) transpose) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .arity = ArityOf(primitive),
          .primitive = primitive,
          .infer =
              [primitive, domain](const Call& call) {
                const DType dtype = SharedDType(call.operands, domain);
                return Type{IsComparison(primitive) ? kBool : dtype, BroadcastOperandShapes(call)};
              },
          .jvp = std::move(jvp),
          .transpose = std::move(transpose),
          .batch = BatchElementwise};
}

OpDef Unary(std::string name, std::string summary, std::function<Value(Value)> formula,
            JvpRule jvp) {
  OpDef op = {
      .name = std::move(name),
      .summary = std::move(summary),
      .expand = [formula = std::move(formula)](const Call& call) { return formula(call[0]); },
      .jvp = std::move(jvp)};
  if (op.jvp) op.batch = BatchElementwise;
  return op;
}

OpDef Binary(std::string name, std::string summary, std::function<Value(Value, Value)> formula) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .arity = 2,
          .expand = [formula = std::move(formula)](const Call& call) {
            return formula(call[0], call[1]);
          }};
}

}  // namespace pullback::internal
