// Changes to a few rows of a large array, a table, at the cost of those rows.
#pragma once

#include "graph/op_def.h"

namespace pullback::internal {

// An array of up to this many elements is rewritten as a whole, in registers.
inline constexpr int64_t kLargestRewritten = 64;
// Likewise where the rows are fixed, since machine code then only renames its elements.
inline constexpr int64_t kLargestRewrittenAtFixedRows = 2048;

// Whether `count` positions of an axis are so few that they are worth changing alone. A named
// dimension of the table is taken to be large.
bool AreFewRows(const Dim& count, const Shape& table, int64_t axis,
                int64_t largest_rewritten = kLargestRewritten);

// The shape as [before, axis, after].
Shape AroundAxis(const Shape& shape, int64_t axis);

// x with `update` in place of its elements along the axis, from the scalar `start` on.
Value WriteAlong(Value x, Value update, int64_t axis, Value start);

// A table of which no element is read before it has been written. It is zeros, except that the
// CPU's plans do not spend the time to fill it.
Value Unwritten(Builder& builder, const Type& type);

// ---- What those become under Builder::Context::for_the_cpu. These are host kernels, with the
// trait kUpdatesRows. They copy the table unless the result has its address.

// The table is [b, n, k] and the indices are [b, m]. Each of the `rows`, which are [b, m, c·k],
// goes to the c rows from its index on.
Value SetRows(Value table, Value rows, Value indices);
// A sum of bools is their disjunction.
Value AddRows(Value table, Value rows, Value indices);

bool IsAddRows(const OpDef& op);
bool IsUnwritten(const OpDef& op);

void RegisterUpdateRows(OpRegistry& ops);

}  // namespace pullback::internal
