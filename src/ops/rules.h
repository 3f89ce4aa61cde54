// What the op families share for stating their rules.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/error.h"
#include "graph/op_def.h"
#include "ops/apply_op.h"
#include "ops/batch_rules.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/identity.h"
#include "pullback/ops/logic.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/rounding.h"
#include "pullback/ops/shape.h"

namespace pullback::internal {

inline constexpr auto kOptional = AttributeSpec::Presence::kOptional;

using JvpRule = decltype(OpDef::jvp);

// The dtypes that an op accepts.
enum class Domain : uint8_t { kFloats, kNumbers, kIntegers, kBools, kArithmetic };

// Refuses values of different dtypes, and returns the one that they have.
DType SharedDType(std::span<const Value> values);
DType SharedDType(std::span<const Value> values, Domain domain);
inline void RequireDomain(Value value, Domain domain) { SharedDType({&value, 1}, domain); }

Shape BroadcastShapes(const Call& call, const Shape& a, const Shape& b);
Shape BroadcastOperandShapes(const Call& call);
// Whether some binding makes them equal, and `given` has no 1 that would broadcast instead.
bool MayBeEqual(const Shape& given, const Shape& wanted);
// Whether `from` broadcasts to `to` without changing it.
bool BroadcastsTo(const Call& call, const Shape& from, const Shape& to);

// The op's "axis" attribute as an axis of `x`.
int64_t AxisOf(const Call& call, Value x);
// The "permutation" of a Transpose of `shape`, in full.
Ints PermutationOf(const Attributes& attributes, const Shape& shape);
// The product of the dimensions in [first, last).
Dim SizeOfAxes(const Shape& shape, int64_t first, int64_t last);
Shape Replaced(Shape shape, int64_t axis, const Shape& dims);
Shape Joined(Shape front, const Shape& back);
// All axes but the last two, which must exist.
Shape BatchOf(Value matrices);

Value Full(Builder& builder, const Type& type, double fill);
Value Iota(Builder& builder, const Dim& size, DType dtype = kInt64);
Value DimValue(Builder& builder, const Dim& dim, DType dtype);
// A literal in the dtype of `like`.
Value ScalarLike(Value like, const Operand& literal);
// These add no node when there is nothing to do.
Value CastIfNeeded(Value x, DType dtype);
Value BroadcastIfNeeded(Value x, const Shape& shape);
Value ReshapeIfNeeded(Value x, const Shape& shape);
// With as many leading axes of size 1 as it takes.
Value InRank(Value x, int64_t rank);

// Integers as int64.
Value AsIndices(Value indices);
// The same, and the run fails unless they lie in [0, count). `what` names one in the message.
Value CheckedIndices(Value indices, const Dim& count, std::string_view what);

// For tangents and cotangents, where an empty Value stands for zero.
Value AddTerms(Value a, Value b);
Value OrZeros(Value tangent, Value like);

// The slope of an elementwise op along one operand; empty for zero. Its zeros hide nothing: a rule
// says what it selects with Where, or with the ops of ops/hiding.h.
using Partial = std::function<Value(const Call&)>;
JvpRule FromPartials(std::vector<Partial> partials);
// The derivative of y = f(x).
using Slope = std::function<Value(Value x, Value y)>;
JvpRule FromSlope(Slope slope);

// For an op that is linear in its first operand, and has no derivative along the others.
OneOrMore<Values> LinearJvp(const Call& call, const Values& tangents);
// For an op that is linear in each operand while the others are held.
OneOrMore<Values> MultilinearJvp(const Call& call, const Values& tangents);

OpDef ElementwisePrimitive(std::string name, std::string summary, Primitive primitive,
                           Domain domain, JvpRule jvp = {},
                           decltype(OpDef::transpose) transpose = {});

// Composite ops without attributes. One that states its derivative must be elementwise.
OpDef Unary(std::string name, std::string summary, std::function<Value(Value)> formula,
            JvpRule jvp = {});
OpDef Binary(std::string name, std::string summary, std::function<Value(Value, Value)> formula);

}  // namespace pullback::internal
