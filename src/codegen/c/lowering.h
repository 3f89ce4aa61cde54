// What the parts of Lower share.
#pragma once

#include "codegen/c/lower.h"
#include "codegen/c/row_loops.h"

namespace pullback::internal::codegen::c99 {

// An array of up to this many elements lives in variables.
inline constexpr int64_t kFew = 16;

// A value of the function, with its elements or a formula or both. One that is empty has neither.
struct Held {
  int64_t size() const { return ElementCount(shape); }
  bool is_computed() const { return formula && formula->operations > 0; }

  DType dtype;
  Extents shape;
  Exprs elements = {};
  // It gives the elements in their order, but may have another shape.
  std::optional<Formula> formula = {};
};
using Helds = std::vector<Held>;

class Lowering {
 public:
  Lowering(const Ports& ports, Style style, Storage& storage);

  Code Write(const Function& function) &&;

 private:
  using Operands = std::span<Held* const>;

  // lower.cc
  Helds Run(const Function& function, Helds arguments, Expr key);
  Helds Results(const Function& function, const Node& node, Operands operands, Expr key, int uses);
  Held LowerNode(const Function& function, const Node& node, Operands operands, Expr key);
  Held Leaf(const Node& node, Expr key);
  Held View(const Node& node, Held& x);
  bool Unrolls(const Function& function, const Node& node, Operands operands) const;
  void SetSource(const Node& node) { builder_.SetSource(node.origin, node.op->name); }

  // lower_forms.cc
  const Exprs& ElementsOf(Held& x);
  const Formula& FormulaOf(Held& x);
  Formula InShape(Held& x, const Extents& shape);
  // Afterwards its elements cost nothing to read again.
  void Settle(Held& x);
  void MoveInto(Held& x, BufferPtr buffer);
  // `places` has its shape, and is moved on by `shift`.
  void StoreAt(Held& x, const Buffer& buffer, const IndexMap& places, Expr shift = {});
  BufferPtr RoomFor(const Node& node, size_t result = 0);

  // lower_loops.cc
  Formula InLoops(const Node& node, Operands operands);
  Formula Elementwise(const Node& node, Operands operands);
  Formula Reduction(const Node& node, Held& x);
  Formula Product(const Node& node, Held& a, Held& b);
  Formula Draws(const Node& node, Held& keys);
  Formula Concat(const Node& node, Operands parts);
  Formula Gather(const Node& node, Held& data, Held& indices);
  Formula ScatterAdd(const Node& node, Held& updates, Held& indices);
  Formula OverlapAdd(const Node& node, Held& windows);
  Formula Recurrences(const Node& node, Operands operands);
  Formula Zeros(const Node& node);

  // lower_control_flow.cc
  class Carries;
  Helds ControlFlow(const Node& node, Operands operands, Expr key);
  Helds Cond(const Node& node, const Helds& operands, Expr key);
  Helds While(const Node& node, const Helds& operands, Expr key);
  Helds Scan(const Node& node, Helds operands, Expr key);

  // lower_rows.cc
  Helds Rows(const Function& function, const RowLoop& loop, Operands operands, Expr key);
  Held RowOf(const Held& x, const Formula& rows, const Extents& shape, Expr position);

  const Ports& ports_;
  Style style_;
  Storage& storage_;
  CodeBuilder builder_;
  Unroller unroller_;
  bool unrolls_freely_ = false;  // In the function at hand.
  std::map<std::pair<const Node*, size_t>, BufferPtr> destinations_;
};

}  // namespace pullback::internal::codegen::c99
