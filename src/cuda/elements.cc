#include "cuda/elements.h"

#include <cmath>

#include "codegen/arithmetic.h"
#include "graph/op_def.h"

namespace pullback::internal::cuda {

using Kind = Array::Kind;

Expr Elements::Compute(const Array& array, At& at) {
  switch (array.kind) {
    case Kind::kIota: return Convert(at.position.value, kInt64);
    case Kind::kValidIndex: return ValidIndex(array, at);
    case Kind::kConcat: return Concat(array, at.position);
    case Kind::kGather: return Gather(array, at);
    case Kind::kOverlapSum: return OverlapSum(array, at.position);
    case Kind::kPickedSum: return PickedSum(array, at.position);
    case Kind::kMerged: return Merged(array, at.position);
    default: return Map(array, at);
  }
}

Expr Elements::Read(const View& view, At& at) {
  const Array& source = arrays_[view.array];
  if (source.kind == Kind::kLiteral) return Literal(view.array);
  if (const auto own = held.find(view.array); own != held.end()) return own->second;
  if (IsWhole(arrays_, view)) return ElementOf(view.array, at);
  At there = {at.position};
  for (size_t i = view.maps.size(); i-- > 0;) {
    const int64_t source_size = i == 0 ? source.size() : ElementCount(view.maps[i - 1].shape);
    there.position = Mapped(view.maps[i], source_size, there.position);
  }
  return ElementOf(view.array, there);
}

Expr Elements::Read(const View& view, Position position) {
  At at = {position};
  return Read(view, at);
}

Expr Elements::ElementOf(int index, At& at) {
  const Array& array = arrays_[index];
  if (!array.inlined) return code_.Load(index, array.dtype, at.position);
  if (const auto known = at.known.find(index); known != at.known.end()) return known->second;
  const Expr element = Compute(array, at);
  return at.known[index] = element;
}

// Any part of an array has an offset, so that its first part has the text of the others.
Position Elements::Mapped(const IndexMap& map, int64_t source_size, Position position) {
  const auto [offset, shape, strides] = MergeAxes(map);
  std::optional<Position> sum;
  if (offset != 0 || ElementCount(shape) < source_size) sum = code_.Size(offset);
  for (size_t axis = shape.size(); axis-- > 0;) {
    Position index = position;
    if (axis > 0) {
      const Division division = code_.Divide(position, shape[axis]);
      position = division.quotient;
      index = division.remainder;
    }
    if (strides[axis] == 0) continue;
    if (strides[axis] != 1) index = index * strides[axis];
    sum = sum ? *sum + index : index;
  }
  return sum ? *sum : code_.Fixed(0);
}

// Any other number may come from a size, as a mean's factor does, and folds nothing away.
Expr Elements::Literal(int index) {
  const auto [entry, is_new] = literals_.try_emplace(index);
  if (!is_new) return entry->second;
  const Tensor& scalar = *arrays_[index].value;
  const Expr constant = code_.builder.Element(scalar, 0);
  const double size = std::abs(scalar.item());
  const bool is_plain =
      !IsHalfWidth(scalar.dtype()) && (size == 0 || size == 1 || std::isinf(size));
  return entry->second =
             is_plain ? constant : code_.Given(scalar.dtype(), code_.builder.BitsOf(constant));
}

Expr Elements::Map(const Array& array, At& at) {
  Exprs x;
  for (const View& operand : array.operands) x.push_back(Read(operand, at));
  const Node& node = *array.node;
  code_.builder.SetSource(node.origin, node.op->name);
  if (array.primitive == Primitive::kCast) {
    return Cast(x[0], arrays_[array.operands[0].array].dtype, array.dtype);
  }
  if (array.primitive == Primitive::kUniformDraws) {
    return code_.builder.Lanewise({codegen::Op::kDraw, kFloat32}, x[0], x[1]);
  }
  if (array.primitive == node.op->primitive) return ComputeNode(node, x);
  x.resize(3);
  return codegen::Compute(array.primitive, x[0], x[1], x[2]);
}

Expr Elements::Cast(Expr x, DType from, DType to) {
  if (from == to) return x;
  if (IsHalfWidth(from)) {
    x = code_.Foreign(kFloat32, from == kFloat16 ? "OfFloat16($0)" : "OfBFloat16($0)", x);
  }
  if (!IsHalfWidth(to)) return Convert(x, to);
  return code_.Foreign(kInt32,
                       Text(to == kFloat16 ? "ToFloat16" : "ToBFloat16", "(BeforeHalving($0))"), x);
}

Expr Elements::ValidIndex(const Array& array, At& at) {
  const Expr index = Convert(Read(array.operands[0], at), kInt64);
  const Expr count = code_.Given(kInt64, array.parameters[0]);
  const Expr wrapped = Choose(index < 0, index + count, index);
  const Expr outside = (wrapped < 0) | Not(index < count);
  code_.builder.SetSource(array.node->origin, array.node->op->name);
  code_.builder.FailIf(outside, array.failure);
  return Choose(outside, Like(index, 0), wrapped);
}

Expr Elements::Concat(const Array& array, Position position) {
  const int64_t inner = array.shape[2];
  const Division line = code_.Divide(position, array.shape[1] * inner);
  Expr element = code_.builder.Bits(IsHalfWidth(array.dtype) ? kInt32 : array.dtype, 0);
  Position within = line.remainder;
  for (const View& part : array.operands) {
    const Position size = code_.Size(part.shape()[1] * inner);
    const auto read = [&] { return Read(part, line.quotient * size + within); };
    element = code_.If(Not(within < code_.Fixed(0)) & (within < size), read, element);
    within = within - size;
  }
  return element;
}

Expr Elements::Gather(const Array& array, At& at) {
  const auto [batches, picks, width] = ThreeAxes(array.shape);
  const View& data = array.operands[0];
  const auto [pick, column] = code_.Divide(at.position, width);
  const Position batch = code_.Divide(pick, picks).quotient;
  const Position row = batch * data.shape()[1] + code_.AsPosition(Read(array.operands[1], at));
  return Read(data, row * width + column);
}

Expr Elements::OverlapSum(const Array& array, Position position) {
  const View& windows = array.operands[0];
  const Position count = code_.Size(windows.shape()[1]);
  const Position taps = code_.Size(windows.shape()[2]);
  const Division column = code_.Divide(position, array.shape[2]);
  const Division line = code_.Divide(column.quotient, array.shape[1]);
  // The carries are a tap, where a window has to start to have that tap here, and the sum.
  const auto goes_on = [&](const Exprs& c) { return (c[0] < taps.value) & Not(c[1] < 0); };
  const auto add_tap = [&](const Exprs& c) {
    const Position tap = {&code_, c[0]};
    const Position start = {&code_, c[1]};
    const Division window = code_.Divide(start, array.parameters[0]);
    const auto add = [&] {
      const Position row = (line.quotient * count + window.quotient) * taps + tap;
      return c[2] + Read(windows, row * array.shape[2] + column.remainder);
    };
    const Expr sum =
        code_.If(Equals(window.remainder.value, 0) & (window.quotient < count), add, c[2]);
    return Exprs{(tap + code_.Fixed(1)).value, (start + -array.parameters[1]).value, sum};
  };
  const Expr zero = code_.builder.Number(array.dtype, 0);
  return code_.While({code_.Fixed(0).value, line.remainder.value, zero}, goes_on, add_tap)[2];
}

// The first in [low, high) for which `holds` does, or `high`. It holds from there on.
Position Elements::FirstWhere(Position low, Position high,
                              absl::FunctionRef<Expr(Position)> holds) {
  const auto halve = [&](const Exprs& ends) {
    const Position first = {&code_, ends[0]};
    const Position middle = first + Halved(Position{&code_, ends[1]} - first);
    const Expr found = holds(middle);
    return Exprs{Choose(found, ends[0], (middle + code_.Fixed(1)).value),
                 Choose(found, middle.value, ends[1])};
  };
  const auto is_open = [](const Exprs& ends) { return ends[0] < ends[1]; };
  return {&code_, code_.While({low.value, high.value}, is_open, halve)[0]};
}

// Doubles keep a long float32 sum accurate.
Expr Elements::PickedSum(const Array& array, Position position) {
  const View& updates = array.operands[0];
  const Position picks = code_.Size(updates.shape()[1]);
  const Division column = code_.Divide(position, array.shape[2]);
  const Division row = code_.Divide(column.quotient, array.shape[1]);
  const Position first = row.quotient * picks;
  const auto pick_at = [&](Position rank) {
    return first + code_.AsPosition(Read(array.operands[2], first + rank));
  };
  const auto first_rank_from = [&](Position index) {
    return FirstWhere(code_.Fixed(0), picks, [&](Position rank) {
      return Not(code_.AsPosition(Read(array.operands[1], pick_at(rank))) < index);
    });
  };
  const Position begin = first_rank_from(row.remainder);
  const Position end = first_rank_from(row.remainder + code_.Fixed(1));
  const DType wide = IsFloat(array.dtype) ? kFloat64 : array.dtype;
  const auto add_pick = [&](const Exprs& c) {
    const Position rank = {&code_, c[0]};
    const Expr term = Read(updates, pick_at(rank) * array.shape[2] + column.remainder);
    return Exprs{(rank + code_.Fixed(1)).value, c[1] + Convert(term, wide)};
  };
  const auto goes_on = [&](const Exprs& c) { return c[0] < end.value; };
  return Convert(code_.While({begin.value, code_.builder.Number(wide, 0)}, goes_on, add_pick)[1],
                 array.dtype);
}

// A search finds how many of the elements before this one come from the left run.
Expr Elements::Merged(const Array& array, Position position) {
  const Position run = code_.Size(array.parameters[0]);
  const bool descending = array.parameters[1] != 0;
  const Position column = code_.Divide(position, array.shape[1]).remainder;
  const Position rank = code_.Divide(column, 2 * array.parameters[0]).remainder;
  const Position rest = code_.Size(array.shape[1]) - (column - rank);
  const Position left_size = Least(run, rest);
  const Position right_size = Least(run, rest - left_size);
  const auto in_order = [&](Position i) { return Read(array.operands[1], position - rank + i); };
  const auto key = [&](Position i) {
    return Read(array.operands[0], position - column + code_.AsPosition(in_order(i)));
  };
  const auto right_goes_first = [&](Position left, Position right) {
    Expr x = key(left_size + right);
    Expr y = key(left);
    if (descending) std::swap(x, y);
    const auto is_nan = [](Expr z) { return codegen::Compute(Primitive::kNotEqual, z, z); };
    return IsFloat(x.dtype()) ? (x < y) | (Not(is_nan(x)) & is_nan(y)) : x < y;
  };
  const Position left =
      FirstWhere(rank - Least(rank, right_size), Least(rank, left_size),
                 [&](Position n) { return right_goes_first(n, rank - n - code_.Fixed(1)); });
  const Position right = rank - left;
  const Expr from_right =
      code_.If((left < left_size) & (right < right_size),
               [&] { return right_goes_first(left, right); }, Not(left < left_size));
  return in_order({&code_, Choose(from_right, (left_size + right).value, left.value)});
}

}  // namespace pullback::internal::cuda
