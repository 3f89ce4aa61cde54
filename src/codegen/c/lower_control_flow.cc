// Loops and branches become blocks, whose bodies may have loops of their own.
#include <algorithm>

#include "base/strided.h"
#include "codegen/arithmetic.h"
#include "codegen/c/lowering.h"
#include "codegen/memory.h"

namespace pullback::internal::codegen::c99 {
namespace {

// `leading` in place of the first of `all`.
Helds Replacing(Helds all, const Helds& leading) {
  std::ranges::copy(leading, all.begin());
  return all;
}

}  // namespace

// The first results of a node, which its blocks pass on: the small ones as carries, and the others
// in memory.
class Lowering::Carries {
 public:
  Carries(Lowering& lowering, const Node& node, size_t count) : lowering_(lowering) {
    for (size_t i = 0; i < count; ++i) {
      Held& carry = all_.emplace_back(Held{node.types[i].dtype, ToExtents(node.types[i].shape)});
      if (carry.size() > kFew) carry.formula = Reading(lowering.RoomFor(node, i), carry.shape);
    }
  }

  Exprs Zeros() const {
    Exprs zeros;
    for (const Held& carry : all_) {
      if (carry.formula) continue;
      zeros.resize(zeros.size() + carry.size(), lowering_.builder_.Number(carry.dtype, 0));
    }
    return zeros;
  }

  Helds Get(std::span<const Expr> elements) const {
    Helds carries = all_;
    for (Held& carry : carries) {
      if (carry.formula) continue;
      carry.elements.assign(elements.begin(), elements.begin() + carry.size());
      elements = elements.subspan(carry.size());
    }
    return carries;
  }

  // To the first of `values`, which read nothing that this writes.
  Exprs Start(Helds values) const {
    Exprs elements;
    for (size_t i = 0; i < all_.size(); ++i) {
      if (all_[i].formula) {
        if (!IsUnchanged(i, values[i])) lowering_.MoveInto(values[i], all_[i].formula->buffer);
      } else if (all_[i].size() > 0) {
        std::ranges::copy(lowering_.ElementsOf(values[i]), std::back_inserter(elements));
      }
    }
    return elements;
  }

  // Likewise, but they may read the carries.
  Exprs Advance(Helds values) const {
    for (size_t i = 0; i < all_.size(); ++i) {
      Held& value = values[i];
      if (value.size() == 0 || IsUnchanged(i, value)) continue;
      if (!all_[i].formula) {
        lowering_.ElementsOf(value);
      } else if (value.is_computed() || IsViewOfACarry(value)) {
        lowering_.MoveInto(value, lowering_.storage_.Reserve(value.dtype, value.size()));
      }
    }
    return Start(std::move(values));
  }

 private:
  static bool ShareMemory(const Held& carry, const Held& value) {
    return carry.formula && value.formula && carry.formula->buffer == value.formula->buffer;
  }
  bool IsViewOfACarry(const Held& value) const {
    return std::ranges::any_of(all_, [&](const Held& carry) { return ShareMemory(carry, value); });
  }
  bool IsUnchanged(size_t carry, const Held& value) const {
    return ShareMemory(all_[carry], value) &&
           IsDense(value.formula->shape(), value.formula->maps[0].strides);
  }

  Lowering& lowering_;
  Helds all_;
};

Helds Lowering::ControlFlow(const Node& node, Operands operands, Expr key) {
  const size_t carries = CarryCount(*node.op, node.attributes, node.types);
  Helds given;
  for (Held* x : operands) {
    if (given.size() >= carries) Settle(*x);
    given.push_back(*x);
    // Or else each step would store it again.
    if (given.size() > carries && x->size() > kFew && !x->formula &&
        !std::ranges::any_of(x->elements, &Expr::is_constant)) {
      FormulaOf(given.back());
      given.back().elements.clear();
    }
  }
  SetSource(node);
  if (node.op->primitive == Primitive::kScan) return Scan(node, std::move(given), key);
  return node.op->primitive == Primitive::kCond ? Cond(node, given, key) : While(node, given, key);
}

Helds Lowering::Cond(const Node& node, const Helds& operands, Expr key) {
  const Carries results(*this, node, node.types.size());
  Exprs elements = results.Zeros();
  Held condition = operands[0];
  Expr taken = ElementsOf(condition)[0];
  for (const char* branch : {"then", "else"}) {
    SetSource(node);
    elements = builder_.Block(0, elements, [&](const Exprs&) {
      builder_.ExitUnless(taken);
      return results.Start(Run(*node.attributes.Get<FunctionPtr>(branch),
                               {operands.begin() + 1, operands.end()}, key));
    });
    taken = Not(taken);
  }
  return results.Get(elements);
}

Helds Lowering::While(const Node& node, const Helds& operands, Expr key) {
  const WhileForm loop(node.attributes);
  const Carries carries(*this, node, node.types.size());
  Exprs first = carries.Start(operands);
  SetSource(node);
  return carries.Get(WriteWhile(
      node, std::move(first), key,
      [&](const Exprs& given, Expr inner_key) {
        Helds holds = Run(*loop.condition, Replacing(operands, carries.Get(given)), inner_key);
        return ElementsOf(holds[0])[0];
      },
      [&](const Exprs& given, Expr inner_key) {
        return carries.Advance(Run(*loop.body, Replacing(operands, carries.Get(given)), inner_key));
      }));
}

Helds Lowering::Scan(const Node& node, Helds operands, Expr key) {
  const ScanForm scan(node.attributes);
  const int64_t length = scan.length.size();
  const Carries carries(*this, node, scan.carries);
  Exprs elements = carries.Start(operands);
  Helds sequences;
  for (Held& given : std::span(operands).subspan(scan.carries, scan.sequences)) {
    Held& sequence = sequences.emplace_back(Held{given.dtype, given.shape});
    if (sequence.size() > 0) sequence.formula = InShape(given, given.shape);
  }
  Helds stacked;
  for (size_t i = scan.carries; i < node.types.size(); ++i) {
    Held& output = stacked.emplace_back(Held{node.types[i].dtype, ToExtents(node.types[i].shape)});
    if (output.size() > 0) output.formula = Reading(RoomFor(node, i), output.shape);
  }

  const auto step = [&](Expr counter, const Exprs& given) {
    const Expr position = scan.reverse ? Advance(Times(counter, -1), {}, length - 1) : counter;
    Helds arguments = carries.Get(given);
    for (Held row : sequences) {
      row.shape.erase(row.shape.begin());
      if (row.formula) row.formula = Row(*row.formula, position);
      arguments.push_back(std::move(row));
    }
    Helds made = Run(*scan.body, Replacing(operands, arguments),
                     KeyAt(key, AsInteger(position), scan.StepAt(0), scan.StepAt(1)));
    for (size_t i = scan.carries; const Held& output : stacked) {
      Held& row = made[i++];
      if (!output.formula) continue;
      StoreAt(row, *output.formula->buffer, IndexMap::Dense(row.shape),
              Times(position, row.size()));
    }
    return carries.Advance(std::move(made));
  };
  SetSource(node);
  if (length > 0) elements = builder_.Count(builder_.Address(length), 1, length, elements, step);
  Helds results = carries.Get(elements);
  results.insert(results.end(), stacked.begin(), stacked.end());
  return results;
}

}  // namespace pullback::internal::codegen::c99
