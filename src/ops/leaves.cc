#include <cmath>

#include "base/limits.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace pullback {
namespace {

using internal::Build;
using internal::Builder;
using internal::Site;

Value AddLeaf(Builder& builder, const Site& site, const internal::Attributes& attributes) {
  return Build(&builder, site, 1,
               [&](Builder&) { return builder.Add(site.op, {}, attributes); })[0];
}

}  // namespace

Value Graph::Full(const Shape& shape, double fill, DType dtype, Where where) {
  return Build(builder_.get(), {"Full", where}, 1, [&](Builder& builder) {
    const Value scalar = Resolve(builder, fill, dtype);
    return shape.empty() ? scalar : builder.Add("Broadcast", {scalar}, {{"shape", shape}});
  })[0];
}

Value Graph::Iota(const Dim& size, DType dtype, Where where) {
  return AddLeaf(*builder_, {"Iota", where}, {{"size", size}, {"dtype", dtype}});
}

Value Graph::Range(double start, double stop, double step, DType dtype, Where where) {
  return AddLeaf(*builder_, {"Range", where},
                 {{"start", start}, {"stop", stop}, {"step", step}, {"dtype", dtype}});
}

Value Graph::Eye(const Dim& size, DType dtype, Where where) {
  return AddLeaf(*builder_, {"Eye", where}, {{"size", size}, {"dtype", dtype}});
}

Value Graph::DimValue(const Dim& dim, DType dtype, Where where) {
  return AddLeaf(*builder_, {"DimValue", where}, {{"dim", dim}, {"dtype", dtype}});
}

Value Graph::IsTraining(Where where) { return AddLeaf(*builder_, {"IsTraining", where}, {}); }

namespace internal {
namespace {

Type DeclaredType(const Call& call) {
  return {call.attributes.Get<DType>("dtype"), call.attributes.Get<Shape>("shape")};
}

Type StatefulType(const Call& call) {
  Type type = DeclaredType(call);
  Require(IsKnown(type.shape), "the shape ", type.shape, " cannot have named dimensions");
  Require(call.op.primitive != Primitive::kParameter || IsFloat(type.dtype),
          "a parameter must be float, not ", type.dtype, "; use a variable");
  return type;
}

OpDef Leaf(std::string name, std::string summary, Primitive primitive,
           std::vector<AttributeSpec> attributes, Type (*infer)(const Call&)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .arity = 0,
          .attributes = std::move(attributes),
          .primitive = primitive,
          .infer = infer};
}

Value ExpandRange(const Call& call) {
  const double start = call.attributes.Float("start");
  const double step = call.attributes.Float("step");
  const double count = std::ceil((call.attributes.Float("stop") - start) / step);
  Require(step != 0 && count <= kMaxElements, "a step of ", step, " never reaches the end");
  const Value steps = Iota(call.builder, static_cast<int64_t>(std::max(count, 0.0)), kFloat64);
  return Cast(start + step * steps, call.attributes.Get<DType>("dtype"));
}

Value ExpandEye(const Call& call) {
  const Value positions = Iota(call.builder, call.attributes.Get<Dim>("size"));
  return Cast(Unsqueeze(positions, 0) == Unsqueeze(positions, 1),
              call.attributes.Get<DType>("dtype"));
}

}  // namespace

void RegisterLeaves(OpRegistry& ops) {
  using enum Primitive;
  const std::vector<AttributeSpec> named = {
      {"name", AttributeKind::kString}, {"dtype", kFloat32}, {"shape", Shape()}};
  ops.Add(Leaf("Input", "An array that each run supplies.", kInput, named, DeclaredType));
  ops.Add(Leaf("Parameter", "A trainable array of the state.", kParameter, named, StatefulType));
  ops.Add(Leaf("Variable", "An array of the state that is not trained.", kVariable, named,
               StatefulType));
  ops.Add(Leaf("Argument", "An argument of a subgraph.", kArgument,
               {{"dtype", kFloat32}, {"shape", Shape()}}, DeclaredType));
  ops.Add(Leaf("Constant", "A stored array.", kConstant, {{"value", AttributeKind::kTensor}},
               [](const Call& call) { return TypeOf(*call.attributes.Get<TensorPtr>("value")); }));
  ops.Add(Leaf("DimValue", "The size of a dimension.", kDimValue,
               {{"dim", AttributeKind::kDim}, {"dtype", kInt64}},
               [](const Call& call) { return Type{call.attributes.Get<DType>("dtype")}; }));
  ops.Add(Leaf("IsTraining", "True in a training program.", kIsTraining, {},
               [](const Call&) { return Type{kBool}; }));
  ops.Add({.name = "Range",
           .summary = "start, start + step, ..., up to but not including stop.",
           .arity = 0,
           .attributes = {{"start", 0.0},
                          {"stop", AttributeKind::kFloat},
                          {"step", 1.0},
                          {"dtype", kFloat32}},
           .expand = ExpandRange});
  ops.Add({.name = "Eye",
           .summary = "The identity matrix.",
           .arity = 0,
           .attributes = {{"size", AttributeKind::kDim}, {"dtype", kFloat32}},
           .expand = ExpandEye});
  ops.Add(Leaf("Iota", "0, 1, ..., size − 1.", kIota,
               {{"size", AttributeKind::kDim}, {"dtype", kInt64}}, [](const Call& call) {
                 const DType dtype = call.attributes.Get<DType>("dtype");
                 Require(dtype < kBool, "cannot count in ", dtype);
                 return Type{dtype, {call.attributes.Get<Dim>("size")}};
               }));
}

}  // namespace internal
}  // namespace pullback
