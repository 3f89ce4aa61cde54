// Loops and branches become blocks, with their carries in registers.
#include <numeric>

#include "base/strided.h"
#include "codegen/arithmetic.h"
#include "codegen/memory.h"
#include "codegen/unroller.h"
#include "codegen/work.h"
#include "graph/function.h"
#include "passes/overwrites.h"

namespace pullback::internal::codegen {
namespace {

// `leading` in place of the first of `all`.
Arrays Replacing(Arrays all, const Arrays& leading) {
  std::ranges::copy(leading, all.begin());
  return all;
}

void Poll(CodeBuilder& builder, int first_statement) {
  builder.Effect({.op = Op::kPoll, .number = builder.size() - first_statement + 1});
}

Extents Tail(const Extents& extents) { return {extents.begin() + 1, extents.end()}; }

// The shape and the elements of an array without gaps, with its axes in the order of its strides.
Extents InMemoryOrder(const Array& array) {
  Extents axes(array.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, std::greater(), [&](int64_t axis) { return array.strides[axis]; });
  for (int64_t& axis : axes) axis = array.shape[axis];
  return axes;
}

Exprs InMemoryOrder(const Array& array, const Exprs& elements) {
  Exprs placed(elements.size());
  for (size_t i = 0; const int64_t offset : OffsetsOf({0, array.shape, array.strides})) {
    placed[offset] = elements[i++];
  }
  return placed;
}

}  // namespace

Expr KeyAt(Expr outer, Expr position, const KeyStep& first, const KeyStep& second) {
  const auto bits = [&](uint64_t value) { return outer.builder->Bits(kInt64, value); };
  const Expr advanced =
      outer + (position * bits(second.advance - first.advance) + bits(first.advance));
  return first.fold == 0 ? advanced : Compute(Primitive::kFoldKey, advanced, bits(first.fold));
}

Arrays Unroller::ControlFlow(const Node& node, Operands operands, Expr key,
                             Destinations destinations) {
  Arrays given;
  for (const Array* operand : operands) given.emplace_back(*operand).is_own = false;
  std::vector<std::optional<Place>> tables(node.types.size());
  for (const auto [operand, result] : OverwritesOf(node)) {
    tables[result] = Claim(*operands[operand], destinations[result]);
    given[operand] =
        TableAt(*tables[result], {given[operand].dtype, ToShape(given[operand].shape)});
  }
  if (node.op->primitive == Primitive::kScan) {
    return Scan(node, std::move(given), key, tables, destinations);
  }
  return node.op->primitive == Primitive::kCond ? Cond(node, given, key, tables)
                                                : While(node, given, key, tables);
}

Exprs Unroller::ToCarries(std::span<const Array> arrays, Places tables) {
  Exprs carries;
  for (size_t i = 0; const Array& array : arrays) {
    const std::optional<Place>& table = tables[i++];
    table ? Put(array, *table) : packer_.ToCarries(array.shape, array.elements, carries);
  }
  return carries;
}

Arrays Unroller::FromCarries(std::span<const Type> types, std::span<const Expr> carries,
                             Places tables) {
  Arrays arrays;
  for (const Type& type : types) {
    if (const std::optional<Place>& table = tables[arrays.size()]) {
      arrays.push_back(TableAt(*table, type));
    } else {
      Array& array = arrays.emplace_back(Array{type.dtype, ToExtents(type.shape)});
      packer_.FromCarries(array.shape, carries, array.elements);
    }
  }
  return arrays;
}

Arrays Unroller::Cond(const Node& node, const Arrays& operands, Expr key, Places tables) {
  Exprs carries;
  for (size_t i = 0; const Type& type : node.types) {
    if (tables[i++]) continue;
    packer_.ToCarries(ToExtents(type.shape), Exprs(SizeOf(type), builder_.Number(type.dtype, 0)),
                      carries);
  }
  Expr taken = operands[0].elements[0];
  for (const auto& [name, attribute] : node.attributes) {
    if (KindOf(attribute) != AttributeKind::kGraph) continue;
    const Function& branch = *std::get<FunctionPtr>(attribute);
    carries = builder_.Block(0, carries, [&](const Exprs&) {
      builder_.ExitUnless(taken);
      return ToCarries(Run(branch, {operands.begin() + 1, operands.end()}, key), tables);
    });
    taken = Not(taken);
  }
  return FromCarries(node.types, carries, tables);
}

Exprs WriteWhile(const Node& node, Exprs carries, Expr key, WhilePart<Expr> condition,
                 WhilePart<Exprs> body) {
  constexpr int64_t kLikelyIterations = 10;
  const WhileForm loop(node.attributes);
  CodeBuilder& builder = *key.builder;
  carries.push_back(builder.Bits(kInt64, 0));
  return builder.Block(kLikelyIterations, carries, [&](const Exprs& given) {
    const int first_statement = builder.size();
    const Expr iteration = given.back();
    const Expr inner_key = KeyAt(key, iteration, KeyStep::OfIteration(0), KeyStep::OfIteration(1));
    builder.ExitUnless(condition(given, inner_key));
    builder.SetSource(node.origin, node.op->name);
    if (loop.max_iterations) {
      builder.FailIf(Not(iteration < builder.Bits(kInt64, *loop.max_iterations)),
                     loop.BoundPassed());
    }
    Exprs next = body(given, inner_key);
    builder.SetSource(node.origin, node.op->name);
    next.push_back(iteration + 1);
    Poll(builder, first_statement);
    return next;
  });
}

Arrays Unroller::While(const Node& node, const Arrays& operands, Expr key, Places tables) {
  const WhileForm loop(node.attributes);
  const auto arguments = [&](const Exprs& carries) {
    return Replacing(operands, FromCarries(node.types, carries, tables));
  };
  const Exprs last = WriteWhile(
      node, ToCarries(std::span(operands).first(node.types.size()), tables), key,
      [&](const Exprs& given, Expr inner_key) {
        Arrays only_read = arguments(given);
        for (Array& array : only_read) array.is_own = false;
        return Run(*loop.condition, std::move(only_read), inner_key)[0].elements[0];
      },
      [&](const Exprs& given, Expr inner_key) {
        return ToCarries(Run(*loop.body, arguments(given), inner_key), tables);
      });
  return FromCarries(node.types, last, tables);
}

// Where nothing else decides the order, the elements of a vector become neighbours.
Array Unroller::RoomToStack(const Type& type, const Destination& destination) {
  const Extents shape = ToExtents(type.shape);
  Extents strides = RowMajorStrides(shape);
  const std::optional<size_t> lanes = packer_.AxisOfLanes(Tail(shape));
  if (lanes && destination.may_be_strided) {
    const size_t axis = *lanes + 1;
    for (int64_t& stride : std::span(strides).subspan(axis + 1)) stride *= shape[axis];
    strides[axis] = 1;
  }
  return {type.dtype, shape, {}, RoomFor(type, destination), strides};
}

// Without its elements, so that it also serves for a row that is yet to be written.
Array Unroller::Row(const Array& sequence, Expr counter, bool reverse) {
  const int64_t bytes = sequence.strides[0] * SizeOf(sequence.dtype);
  const Place first = sequence.place->After(reverse ? (sequence.shape[0] - 1) * bytes : 0);
  return {sequence.dtype,
          Tail(sequence.shape),
          {},
          Step(first, counter, reverse ? -bytes : bytes),
          Tail(sequence.strides),
          sequence.changes};
}

Arrays Unroller::Scan(const Node& node, Arrays operands, Expr key, Places tables,
                      Destinations destinations) {
  if (HasFewSteps(node)) return ScanStepByStep(node, operands, key);
  const ScanForm scan(node.attributes);
  const int64_t length = scan.length.size();
  const auto carry_types = std::span(node.types).first(scan.carries);
  const auto sequences = std::span(operands).subspan(scan.carries, scan.sequences);
  for (Array& sequence : sequences) sequence = InMemory(sequence);
  Arrays stacked;
  for (size_t i = scan.carries; i < node.types.size(); ++i) {
    stacked.push_back(RoomToStack(node.types[i], destinations[i]));
  }

  std::vector<int> stores;  // Where the statements of each stacked row begin, and the last end.
  Exprs carries = ToCarries(std::span(operands).first(scan.carries), tables);
  carries.push_back(builder_.Bits(kInt64, scan.reverse ? length - 1 : 0));
  carries = builder_.Count(
      builder_.Address(length), 1, length, carries, [&](Expr counter, const Exprs& given) {
        const int first_statement = builder_.size();
        const Expr position = given.back();
        Arrays arguments = FromCarries(carry_types, given, tables);
        for (const Array& sequence : sequences) {
          const Array row = Row(sequence, counter, scan.reverse);
          arguments.push_back(At(*row.place, row.dtype, row.shape, row.strides, row.changes));
        }
        const Arrays made = Run(*scan.body, Replacing(operands, arguments),
                                KeyAt(key, position, scan.StepAt(0), scan.StepAt(1)));
        builder_.SetSource(node.origin, node.op->name);
        for (size_t i = scan.carries; const Array& output : stacked) {
          stores.push_back(builder_.size());
          const Array row = Row(output, counter, scan.reverse);
          packer_.Store(*row.place, InMemoryOrder(row), InMemoryOrder(row, made[i++].elements));
        }
        stores.push_back(builder_.size());
        Exprs next = ToCarries(std::span(made).first(scan.carries), tables);
        next.push_back(position + (scan.reverse ? -1 : 1));
        Poll(builder_, first_statement);
        return next;
      });
  Arrays results = FromCarries(carry_types, carries, tables);
  for (size_t i = 0; const Array& output : stacked) {
    const Place filled = AfterStores(*output.place);
    if (!destinations[scan.carries + i].place) {
      builder_.NoteFillers(filled.base, stores[i], stores[i + 1]);
    }
    results.push_back(At(filled, output.dtype, output.shape, output.strides, false));
    ++i;
  }
  return results;
}

Arrays Unroller::ScanStepByStep(const Node& node, const Arrays& operands, Expr key) {
  const ScanForm scan(node.attributes);
  const int64_t length = scan.length.size();
  Arrays results(operands.begin(), operands.begin() + static_cast<int64_t>(scan.carries));
  for (const Type& type : std::span(node.types).subspan(scan.carries)) {
    results.push_back({type.dtype, ToExtents(type.shape), Exprs(SizeOf(type))});
  }
  for (int64_t step = 0; step < length; ++step) {
    const int64_t position = scan.reverse ? length - 1 - step : step;
    Arrays arguments(results.begin(), results.begin() + static_cast<int64_t>(scan.carries));
    for (const Array& sequence : std::span(operands).subspan(scan.carries, scan.sequences)) {
      if (sequence.elements.empty()) {
        const Array row = Row(sequence, builder_.Address(position), false);
        arguments.push_back(At(*row.place, row.dtype, row.shape, row.strides, row.changes));
      } else {
        const int64_t size = std::ssize(sequence.elements) / length;
        const auto row = sequence.elements.begin() + position * size;
        arguments.push_back({sequence.dtype, Tail(sequence.shape), {row, row + size}});
      }
    }
    const Expr inner_key =
        KeyAt(key, builder_.Bits(kInt64, position), scan.StepAt(0), scan.StepAt(1));
    const Arrays made = Run(*scan.body, Replacing(operands, arguments), inner_key);
    for (size_t i = 0; i < made.size(); ++i) {
      if (i < scan.carries) {
        results[i] = {made[i].dtype, made[i].shape, made[i].elements};
      } else {
        std::ranges::copy(made[i].elements,
                          results[i].elements.begin() + position * std::ssize(made[i].elements));
      }
    }
  }
  return results;
}

}  // namespace pullback::internal::codegen
