#include <algorithm>

#include "codegen/arithmetic.h"
#include "codegen/c/lowering.h"
#include "codegen/work.h"
#include "graph/failure.h"
#include "graph/function.h"
#include "graph/stateful.h"
#include "ops/array/view_map.h"

namespace pullback::internal::codegen::c99 {
namespace {

using enum Primitive;

constexpr int kMostStatements = 4'000'000;
// A C compiler's time grows faster than the length of a function.
constexpr int kMostStatementsUnrolled = 200'000;
constexpr int kMostOperationsInALoop = 24;

// Whether folding its zeros is likely to pay for writing out arrays of more than a few elements.
bool SuitsUnrolling(const Function& function) {
  int64_t total = 0;
  for (const Node& node : function.nodes) {
    if (IsControlFlow(node.op->primitive)) continue;
    total += WorkOf(function, node).value_or(0) * (HasLongAxis(node) ? 3 : 1);
  }
  return IsWorthUnrolling(function, total);
}

bool IsSparse(const Tensor& constant) {
  return 8 * std::ranges::count(constant.ToDoubles(), 0) >= constant.size();
}

// As the tangents of a small state are, whose loops would all be too short to pay.
bool IsStubby(const Held& x) { return x.size() <= 3 * kFew && std::ranges::max(x.shape) <= kFew; }

}  // namespace

Lowering::Lowering(const Ports& ports, Style style, Storage& storage)
    : ports_(ports),
      style_(style),
      storage_(storage),
      builder_({.prefers_calls = true}),
      unroller_(builder_, {}, {}) {
  builder_.hopeful = style == Style::kHopeful;
}

Code Lowering::Write(const Function& function) && {
  for (size_t i = 0; ValueId id : function.results) {
    while (function.nodes[id.node].op->primitive == kReshape) {
      id = function.nodes[id.node].operands[0];
    }
    destinations_.try_emplace({&function.nodes[id.node], id.result}, ports_.results[i++]);
  }
  SetSource(function.nodes.back());
  const Expr first = builder_.Address(0);
  Expr key = builder_.Bits(kInt64, 0);
  if (ports_.generator) {
    const Expr seed = LoadFrom(*ports_.generator->seed, first);
    const Expr step = LoadFrom(*ports_.generator->step, first);
    StoreInto(*ports_.next_generator.seed, first, seed);
    StoreInto(*ports_.next_generator.step, first, step + 1);
    key = Compute(kFoldKey, seed, step);
  }
  for (size_t i = 0; Held & result : Run(function, {}, key)) {
    SetSource(function.nodes[function.results[i].node]);
    const BufferPtr& destination = ports_.results[i++];
    if (!result.formula || result.formula->buffer != destination) MoveInto(result, destination);
  }
  return std::move(builder_).Finish();
}

Helds Lowering::Run(const Function& function, Helds arguments, Expr key) {
  const bool is_small = SuitsUnrolling(function);
  const Override freely(unrolls_freely_, is_small && style_ != Style::kCompact);
  std::vector<int> uses = CountUses(function);
  std::vector<Helds> values(function.nodes.size());
  for (size_t i = 0; i < arguments.size(); ++i) values[i].push_back(std::move(arguments[i]));
  for (const auto& [nodes, loop] : is_small ? EachNode(function) : WithRowLoops(function)) {
    const Node& node = function.nodes[nodes[0]];
    SetSource(node);
    absl::InlinedVector<Held*, 3> operands;
    const auto take = [&](ValueId id) { operands.push_back(&values[id.node][id.result]); };
    if (loop) {
      std::ranges::for_each(loop->operands, take, &RowLoop::Port::id);
      for (size_t i = 0; Held & made : Rows(function, *loop, operands, key)) {
        values[loop->results[i++].id.node].push_back(std::move(made));
      }
    } else {
      std::ranges::for_each(node.operands, take);
      values[nodes[0]] = Results(function, node, operands, key, uses[nodes[0]]);
    }
    for (const int index : nodes) {
      for (const ValueId id : function.nodes[index].operands) {
        if (--uses[id.node] == 0) values[id.node].clear();
      }
    }
    Require(builder_.size() <= kMostStatements, "the code would have more than ", kMostStatements,
            " operations, which is the limit for C");
  }
  Helds results;
  for (const ValueId id : function.results) results.push_back(values[id.node][id.result]);
  return results;
}

// A formula waits for its user only if nothing is then computed twice, or left unchecked.
Helds Lowering::Results(const Function& function, const Node& node, Operands operands, Expr key,
                        int uses) {
  if (IsControlFlow(node.op->primitive)) return ControlFlow(node, operands, key);
  Held made = LowerNode(function, node, operands, key);
  if (made.is_computed() && made.size() == 1) {
    ElementsOf(made);
  } else if (made.is_computed() &&
             (uses > 1 || CanFail(node) || made.formula->operations > kMostOperationsInALoop)) {
    MoveInto(made, RoomFor(node));
  }
  return {std::move(made)};
}

Held Lowering::LowerNode(const Function& function, const Node& node, Operands operands, Expr key) {
  Held made = {node.types[0].dtype, ToExtents(node.types[0].shape)};
  if (made.size() == 0) return made;
  if (IsLeaf(node.op->primitive)) return Leaf(node, key);
  if (IsView(node.op->primitive)) return View(node, *operands[0]);
  if (!Unrolls(function, node, operands)) {
    made.formula = InLoops(node, operands);
    return made;
  }
  Arrays arrays;
  for (Held* x : operands) arrays.push_back({x->dtype, x->shape, ElementsOf(*x)});
  std::vector<const Array*> pointers;
  for (const Array& array : arrays) pointers.push_back(&array);
  made.elements = unroller_.Elements(node, pointers);
  return made;
}

Held Lowering::Leaf(const Node& node, Expr key) {
  const Primitive primitive = node.op->primitive;
  Held leaf = {node.types[0].dtype, ToExtents(node.types[0].shape)};
  if (primitive == kRandomKey) {
    leaf.elements = {key};
  } else if (primitive == kConstant) {
    const TensorPtr& values = node.attributes.Get<TensorPtr>("value");
    if (leaf.size() <= kFew || (unrolls_freely_ && IsSmall(node.types[0]) && IsSparse(*values))) {
      for (int64_t i = 0; i < leaf.size(); ++i) {
        leaf.elements.push_back(builder_.Element(*values, i));
      }
    } else {
      leaf.formula = Reading(storage_.Constant(values), leaf.shape);
    }
  } else {
    const auto& buffers = primitive == kInput ? ports_.inputs : ports_.state;
    leaf.formula = Reading(buffers.at(LeafName(node)), leaf.shape);
  }
  return leaf;
}

Held Lowering::View(const Node& node, Held& x) {
  Held view = {x.dtype, ToExtents(node.types[0].shape)};
  if (node.op->primitive == kReshape) return {view.dtype, view.shape, x.elements, x.formula};
  // Its parts then share their loads, and so whatever is computed from them.
  if (x.size() <= kFew && view.size() < x.size()) ElementsOf(x);
  const bool repeats = view.size() > x.size();
  const int64_t most = unrolls_freely_ ? kMostUnrolledElements : kFew;
  if (!x.elements.empty() && (!repeats || view.size() <= most)) {
    for (const int64_t offset : OffsetsOf(ApplyView(node, IndexMap::Dense(x.shape)).value())) {
      view.elements.push_back(x.elements[offset]);
    }
    return view;
  }
  if (repeats) Settle(x);
  view.formula =
      Remapped(InShape(x, x.shape), [&](const IndexMap& map) { return ApplyView(node, map); });
  return view;
}

// What lies in memory, as a layer's weights do, has no zeros to fold, and so gets loops.
bool Lowering::Unrolls(const Function& function, const Node& node, Operands operands) const {
  const Primitive primitive = node.op->primitive;
  const std::optional<int64_t> work = WorkOf(function, node);
  const auto is_at_hand = [&](const Held* x) {
    if (!x->elements.empty()) return true;
    return !x->is_computed() &&
           (x->size() <= kFew || (unrolls_freely_ && node.origin->derivative && IsStubby(*x)));
  };
  if (!work || !std::ranges::all_of(operands, is_at_hand)) return false;
  if (primitive == kGatherRows || primitive == kScatterAddRows) {
    const Exprs& indices = operands[1]->elements;
    if (indices.empty() || !std::ranges::all_of(indices, &Expr::is_constant)) return false;
  }
  return *work <= kFew || (unrolls_freely_ && builder_.size() <= kMostStatementsUnrolled);
}

Code Lower(const Function& function, const Ports& ports, Style style, Storage& storage) {
  return Lowering(ports, style, storage).Write(function);
}

}  // namespace pullback::internal::codegen::c99
