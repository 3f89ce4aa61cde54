// Between a value's elements, its formula and memory.
#include <algorithm>
#include <cstring>

#include "codegen/c/lowering.h"

namespace pullback::internal::codegen::c99 {
namespace {

bool AreOne(const Exprs& elements) {
  return std::ranges::count(elements, elements[0]) == std::ssize(elements);
}

bool AreConstants(const Exprs& elements) {
  return std::ranges::all_of(elements, &Expr::is_constant);
}

TensorPtr ValuesOf(const Held& constants) {
  const auto tensor = std::make_shared<Tensor>(constants.dtype, constants.shape);
  const int64_t width = SizeOf(constants.dtype);
  for (auto* to = static_cast<std::byte*>(tensor->data()); const Expr x : constants.elements) {
    const uint64_t bits = x.builder->BitsOf(x);
    std::memcpy(std::exchange(to, to + width), &bits, width);
  }
  return tensor;
}

}  // namespace

const Exprs& Lowering::ElementsOf(Held& x) {
  if (!x.elements.empty()) return x.elements;
  if (x.size() > 1) Settle(x);
  std::vector<Exprs> offsets(x.size());
  for (const IndexMap& map : x.formula->maps) {
    for (size_t i = 0; const int64_t offset : OffsetsOf(map)) {
      offsets[i++].push_back(builder_.Address(offset));
    }
  }
  for (const Exprs& at : offsets) x.elements.push_back(x.formula->element(at));
  if (x.is_computed()) x.formula.reset();
  return x.elements;
}

const Formula& Lowering::FormulaOf(Held& x) {
  if (x.formula) return *x.formula;
  if (AreOne(x.elements)) {
    x.formula = Repeating(x.elements[0], x.shape);
  } else if (AreConstants(x.elements)) {
    x.formula = Reading(storage_.Constant(ValuesOf(x)), x.shape);
  } else {
    MoveInto(x, storage_.Reserve(x.dtype, x.size()));
  }
  return *x.formula;
}

Formula Lowering::InShape(Held& x, const Extents& shape) {
  if (std::optional<Formula> reshaped = Reshaped(FormulaOf(x), shape)) return *std::move(reshaped);
  MoveInto(x, storage_.Reserve(x.dtype, x.size()));
  return Reading(x.formula->buffer, shape);
}

void Lowering::Settle(Held& x) {
  if (x.is_computed()) MoveInto(x, storage_.Reserve(x.dtype, x.size()));
}

void Lowering::MoveInto(Held& x, BufferPtr buffer) {
  if (x.size() == 0) return;
  StoreAt(x, *buffer, IndexMap::Dense(x.shape));
  x.formula = Reading(std::move(buffer), x.shape);
}

void Lowering::StoreAt(Held& x, const Buffer& buffer, const IndexMap& places, Expr shift) {
  if (x.size() == 0) return;
  const auto store = [&](Expr element, Expr place) {
    StoreInto(buffer, shift.ok() ? Moved(place, shift, 1) : place, element);
  };
  const bool has_loop =
      x.elements.empty() ||
      (x.size() > kFew && (x.formula || AreOne(x.elements) || AreConstants(x.elements)));
  if (!has_loop) {
    for (size_t i = 0; const int64_t offset : OffsetsOf(places)) {
      store(x.elements[i++], builder_.Address(offset));
    }
  } else if (const std::optional<IndexMap> alike = ReshapeMap(places, FormulaOf(x).shape())) {
    ForEach(builder_, *x.formula, *alike, store);
  } else {
    ForEach(builder_, InShape(x, places.shape), places, store);
  }
}

BufferPtr Lowering::RoomFor(const Node& node, size_t result) {
  const auto wanted = destinations_.find({&node, result});
  if (wanted != destinations_.end()) return wanted->second;
  return storage_.Reserve(node.types[result].dtype, ElementCount(node.types[result].shape).size());
}

}  // namespace pullback::internal::codegen::c99
