// Ops that put arrays together. They are declared beside their inverses, in ops/slice.h.
#include <algorithm>
#include <array>

#include "ops/families.h"
#include "ops/rules.h"
#include "ops/untyped.h"
#include "pullback/ops/slice.h"

namespace pullback {

namespace internal {
namespace {

// Each literal fills the shape of the first value.
Value StackAt(const Operands& parts, int64_t axis, std::source_location where) {
  return Build(BuilderOf(parts), {"Stack", where}, 1, [&](Builder& builder) {
    const OpDef& stack = builder.ops()->At("Stack");
    const Shape& shape = std::ranges::find_if_not(parts, &Operand::is_literal)->value().shape();
    Values values = Resolve(builder, stack, parts);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i].is_literal()) values[i] = BroadcastIfNeeded(values[i], shape);
    }
    return AddWithUntyped(builder, stack, values, {{"axis", axis}});
  })[0];
}

}  // namespace
}  // namespace internal

using internal::Apply;

Value Concat(const Values& parts, int64_t axis, std::source_location where) {
  return Apply("Concat", internal::ToOperands(parts, where), {{"axis", axis}});
}
Value Stack(const Values& parts, int64_t axis, std::source_location where) {
  return internal::StackAt(internal::ToOperands(parts, where), axis, where);
}
Value Stack(std::initializer_list<Operand> parts, int64_t axis, std::source_location where) {
  return internal::StackAt(parts, axis, where);
}
Value StackMatrix(std::initializer_list<std::initializer_list<Operand>> rows,
                  std::source_location where) {
  internal::Operands elements;
  for (const auto& row : rows) elements.insert(elements.end(), row);
  return internal::Build(
      internal::BuilderOf(elements), {"StackMatrix", where}, 1, [&](internal::Builder&) {
        const size_t columns = rows.begin()->size();
        for (const auto& row : rows) {
          internal::Require(row.size() == columns, "the rows have ", columns, " and ", row.size(),
                            " elements");
        }
        const Value flat = internal::StackAt(elements, -1, where);
        return Reshape(flat,
                       internal::Replaced(flat.shape(), flat.rank() - 1, {rows.size(), columns}));
      })[0];
}
Value Tile(Operand x, const Shape& repeats) { return Apply("Tile", {x}, {{"repeats", repeats}}); }
Value Pad(Operand x, const Shape& before, const Shape& after, const PadOptions& options) {
  static constexpr std::array kModes = {"constant", "reflect", "edge"};
  const std::string mode = kModes[static_cast<size_t>(options.mode)];
  return Apply("Pad", {x, options.fill}, {{"before", before}, {"after", after}, {"mode", mode}});
}

namespace internal {
namespace {

Type ConcatType(const Call& call) {
  const int64_t axis = AxisOf(call, call[0]);
  const Shape others = Replaced(call[0].shape(), axis, {});
  Dim length = 0;
  for (const Value part : call.operands) {
    Require(part.rank() == call[0].rank() && call.Equal(Replaced(part.shape(), axis, {}), others),
            "cannot join ", call[0].shape(), " and ", part.shape(), " along axis ", axis);
    length = length + part.shape()[axis];
  }
  return {SharedDType(call.operands), Replaced(call[0].shape(), axis, {length})};
}

Value ConcatJvp(const Call& call, Values tangents) {
  for (size_t i = 0; i < tangents.size(); ++i) tangents[i] = OrZeros(tangents[i], call[i]);
  return call.Reapply(tangents);
}

Values ConcatVjp(const Call& call, const Values& cotangents, const std::vector<bool>& wanted) {
  const int64_t axis = AxisOf(call, call[0]);
  Values parts(call.size());
  Dim start = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (wanted[i]) parts[i] = Narrow(cotangents[0], axis, start, call[i].dim(axis));
    start = start + call[i].dim(axis);
  }
  return parts;
}

Value ExpandStack(const Call& call) {
  Values parts;
  for (const Value part : call.operands) {
    Require(call.Equal(part.shape(), call[0].shape()), "shapes differ: ", call[0].shape(), " and ",
            part.shape());
    parts.push_back(Unsqueeze(part, call.attributes.Int("axis")));
  }
  return Concat(parts, call.attributes.Int("axis"));
}

const Shape& OnePerAxis(const Call& call, const char* name) {
  const auto& sizes = call.attributes.Get<Shape>(name);
  Require(std::ssize(sizes) == call[0].rank(), name, " ", sizes,
          " must have one entry for each axis of ", call[0].shape());
  RequireValidShape(sizes);
  return sizes;
}

Value ExpandTile(const Call& call) {
  Value x = call[0];
  for (int64_t axis = 0; const Dim& repeats : OnePerAxis(call, "repeats")) {
    const Value repeated =
        Broadcast(Unsqueeze(x, axis), Replaced(x.shape(), axis, {repeats, x.dim(axis)}));
    x = Reshape(repeated, Replaced(x.shape(), axis, {repeats * x.dim(axis)}));
    ++axis;
  }
  return x;
}

// What Pad adds at one end of an axis.
Value Margin(const Call& call, Value x, int64_t axis, const Dim& count, bool at_end) {
  const auto& mode = call.attributes.Get<std::string>("mode");
  const Shape shape = Replaced(x.shape(), axis, {count});
  const Dim last = x.dim(axis) - 1;
  if (mode == "reflect") return Narrow(x, axis, at_end ? last - 1 : count, count, -1);
  if (mode == "edge") return Broadcast(Narrow(x, axis, at_end ? last : 0, 1), shape);
  Require(mode == "constant", "the mode must be constant, reflect or edge, not \"", mode, "\"");
  if (call.size() == 1) return Full(call.builder, {x.dtype(), shape}, 0);
  Require(call[1].rank() == 0, "the fill must be a scalar, not ", call[1].shape());
  return Broadcast(call[1], shape);
}

Value ExpandPad(const Call& call) {
  const Shape& before = OnePerAxis(call, "before");
  const Shape& after = OnePerAxis(call, "after");
  Value x = call[0];
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    Values parts = {x};
    if (before[axis] != 0) parts.insert(parts.begin(), Margin(call, x, axis, before[axis], false));
    if (after[axis] != 0) parts.push_back(Margin(call, x, axis, after[axis], true));
    if (parts.size() > 1) x = Concat(parts, axis);
  }
  return x;
}

}  // namespace

void RegisterJoin(OpRegistry& ops) {
  ops.Add({.name = "Concat",
           .summary = "Joins arrays along an axis.",
           .arity = {1, Arity::kAny},
           .attributes = {{"axis", 0}},
           .traits = {Trait::kMakesNoZeros, Trait::kKeepsSign},
           .primitive = Primitive::kConcat,
           .infer = ConcatType,
           .jvp = ConcatJvp,
           .vjp = ConcatVjp,
           .batch = BatchAlongAxis});
  ops.Add({.name = "Stack",
           .summary = "Joins arrays along a new axis.",
           .arity = {1, Arity::kAny},
           .attributes = {{"axis", 0}},
           .traits = {Trait::kMakesNoZeros, Trait::kKeepsSign},
           .expand = ExpandStack});
  ops.Add({.name = "Tile",
           .summary = "Repeats the whole array along each axis.",
           .attributes = {{"repeats", AttributeKind::kShape}},
           .expand = ExpandTile});
  ops.Add({.name = "Pad",
           .summary = "Adds margins by the mode constant (a second input, or 0), reflect or edge.",
           .arity = {1, 2},
           .attributes = {{"before", AttributeKind::kShape},
                          {"after", AttributeKind::kShape},
                          {"mode", std::string("constant")}},
           .expand = ExpandPad});
}

}  // namespace internal
}  // namespace pullback
