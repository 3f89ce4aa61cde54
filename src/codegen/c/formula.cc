#include "codegen/c/formula.h"

#include <algorithm>

#include "codegen/arithmetic.h"
#include "codegen/memory.h"

namespace pullback::internal::codegen::c99 {
namespace {

struct Loop {
  int64_t length;
  Extents strides;  // One for each map.
};

// As few as go through the axes from `first_axis` on in their order.
std::vector<Loop> LoopsOver(std::span<const IndexMap> maps, size_t first_axis) {
  std::vector<Loop> loops;
  for (size_t axis = first_axis; axis < maps[0].shape.size(); ++axis) {
    Loop loop = {maps[0].shape[axis]};
    if (loop.length == 1) continue;
    for (const IndexMap& map : maps) loop.strides.push_back(map.strides[axis]);
    const auto continues = [&](int64_t outer, int64_t own) { return outer == own * loop.length; };
    if (!loops.empty() && std::ranges::equal(loops.back().strides, loop.strides, continues)) {
      loop.length *= loops.back().length;
      loops.pop_back();
    }
    loops.push_back(loop);
  }
  return loops;
}

Exprs MovedAll(Offsets offsets, Expr steps, const Extents& strides) {
  Exprs moved;
  for (const Expr offset : offsets) moved.push_back(Moved(offset, steps, strides[moved.size()]));
  return moved;
}

void Visit(std::span<const Loop> loops, Offsets offsets, absl::FunctionRef<void(Offsets)> visit) {
  if (loops.empty()) return visit(offsets);
  CodeBuilder& builder = *offsets[0].builder;
  const int64_t length = loops[0].length;
  builder.Count(builder.Address(length), 1, length, {}, [&](Expr counter, const Exprs&) {
    Visit(loops.subspan(1), MovedAll(offsets, counter, loops[0].strides), visit);
    return Exprs();
  });
}

// The element of a folded formula.
struct Folder {
  Expr operator()(Offsets offsets) const { return From(0, offsets); }

  Expr From(size_t loop, Offsets offsets) const {
    return loop == loops.size() ? term(offsets) : Run(loop, loops[loop].length, offsets);
  }

  // The first `length` steps of a loop.
  Expr Run(size_t loop, int64_t length, Offsets offsets) const {
    constexpr int64_t kBlock = 64;
    if (length == 1) return From(loop + 1, offsets);
    int64_t block = 1;
    while (fold.reduction == Primitive::kSum && IsFloat(fold.dtype) &&
           length / block > fold.longest_run) {
      block *= kBlock;
    }
    CodeBuilder& builder = *offsets[0].builder;
    const Primitive combiner = CombinerOf(fold.reduction);
    const Expr whole = builder.Address(length / block * block);
    const auto run_from = [&](Expr first, int64_t count) {
      return Run(loop, count, MovedAll(offsets, first, loops[loop].strides));
    };
    const Expr total = builder.Count(
        whole, block, length / block, {IdentityOf(builder, fold.reduction, fold.dtype)},
        [&](Expr counter, const Exprs& so_far) {
          return Exprs{Compute(combiner, so_far[0], run_from(counter, block))};
        })[0];
    return length % block == 0 ? total : Compute(combiner, total, run_from(whole, length % block));
  }

  Fold fold;
  std::vector<Loop> loops;
  std::function<Expr(Offsets)> term;
};

void DropAxes(IndexMap& map, size_t first, size_t end) {
  map.shape.erase(map.shape.begin() + first, map.shape.begin() + end);
  map.strides.erase(map.strides.begin() + first, map.strides.begin() + end);
}

Place PlaceIn(const Buffer& buffer, Expr offset) {
  const Expr variable = offset.builder->Pure(
      {.op = Op::kArguments, .form = Form::kAddress, .number = buffer.variable});
  const int64_t bytes = SizeOf(buffer.dtype);
  return Step(Place{variable}.After(buffer.start * bytes), offset, bytes);
}

}  // namespace

Expr LoadFrom(const Buffer& buffer, Expr offset) {
  return Load(PlaceIn(buffer, offset), buffer.dtype, 1, buffer.is_written);
}

void StoreInto(const Buffer& buffer, Expr offset, Expr value) {
  Store(PlaceIn(buffer, offset), value);
}

Expr Moved(Expr offset, Expr steps, int64_t stride) {
  return stride == 0 ? offset : Advance(offset, Times(steps, stride));
}

Expr AsInteger(Expr offset) {
  CodeBuilder& builder = *offset.builder;
  if (offset.is_constant()) return builder.Bits(kInt64, builder.BitsOf(offset));
  return builder.Pure({Op::kLane, kInt64, Form::kScalar}, offset);
}

Formula Reading(BufferPtr buffer, const Extents& shape) {
  const auto load = [buffer](Offsets at) { return LoadFrom(*buffer, at[0]); };
  return {{IndexMap::Dense(shape)}, load, 0, std::move(buffer)};
}

Formula Repeating(Expr value, const Extents& shape) {
  return {{{0, shape, Extents(shape.size(), 0)}}, [value](Offsets) { return value; }};
}

Formula Counting(IndexMap map) {
  return {{std::move(map)}, [](Offsets at) { return AsInteger(at[0]); }};
}

std::optional<Formula> Remapped(
    Formula formula, absl::FunctionRef<std::optional<IndexMap>(const IndexMap&)> change) {
  for (IndexMap& map : formula.maps) {
    std::optional<IndexMap> changed = change(map);
    if (!changed) return std::nullopt;
    map = *std::move(changed);
  }
  return formula;
}

std::optional<Formula> Reshaped(Formula formula, const Extents& shape) {
  return Remapped(std::move(formula), [&](const IndexMap& map) { return ReshapeMap(map, shape); });
}

Formula Broadcasted(Formula formula, const Extents& shape) {
  for (IndexMap& map : formula.maps) map = BroadcastMap(map, shape);
  return formula;
}

Formula Permuted(Formula formula, const Extents& order) {
  for (IndexMap& map : formula.maps) {
    const IndexMap before = map;
    for (size_t axis = 0; axis < order.size(); ++axis) {
      map.shape[axis] = before.shape[order[axis]];
      map.strides[axis] = before.strides[order[axis]];
    }
  }
  return formula;
}

Formula Row(Formula formula, Expr position) {
  Extents strides;
  for (IndexMap& map : formula.maps) {
    strides.push_back(map.strides[0]);
    DropAxes(map, 0, 1);
  }
  const auto element = [position, strides, whole = std::move(formula.element)](Offsets at) {
    return whole(MovedAll(at, position, strides));
  };
  return {std::move(formula.maps), element, formula.operations};
}

Formula Combined(std::vector<Formula> operands, std::function<Expr(const Exprs&)> combine) {
  Formula result = {.operations = 1};
  for (const Formula& operand : operands) {
    result.maps.insert(result.maps.end(), operand.maps.begin(), operand.maps.end());
    result.operations += operand.operations;
  }
  result.element = [operands = std::move(operands), combine = std::move(combine)](Offsets at) {
    Exprs elements;
    for (const Formula& operand : operands) {
      elements.push_back(operand.element(at.first(operand.maps.size())));
      at = at.subspan(operand.maps.size());
    }
    return combine(elements);
  };
  return result;
}

Formula Folded(Formula terms, size_t first_axis, const Fold& fold) {
  Folder folder = {fold, LoopsOver(terms.maps, first_axis), std::move(terms.element)};
  for (IndexMap& map : terms.maps) DropAxes(map, first_axis, map.shape.size());
  return {std::move(terms.maps), std::move(folder), terms.operations + 1};
}

void ForEachPosition(CodeBuilder& builder, int64_t count, absl::FunctionRef<void(Expr)> visit) {
  Visit(LoopsOver(std::array{IndexMap::Dense({count})}, 0), std::array{builder.Address(0)},
        [&](Offsets at) { visit(at[0]); });
}

void ForEach(CodeBuilder& builder, const Formula& formula, const IndexMap& places,
             absl::FunctionRef<void(Expr element, Expr place)> visit) {
  std::vector<IndexMap> maps = formula.maps;
  maps.push_back(places);
  Exprs starts;
  for (const IndexMap& map : maps) starts.push_back(builder.Address(map.offset));
  Visit(LoopsOver(maps, 0), starts,
        [&](Offsets at) { visit(formula.element(at.first(at.size() - 1)), at.back()); });
}

}  // namespace pullback::internal::codegen::c99
