// The batching rules that many ops share.
#pragma once

#include "absl/functional/function_ref.h"
#include "graph/op_def.h"

namespace pullback::internal {

// x as a mapped value: repeated for each example unless it is mapped already.
Value AsMapped(Value x, bool mapped, const Dim& size);
Values AllMapped(const Call& call, const Batch& batch);
// For operands that broadcast against each other. What the examples share stays as it is, unless
// `needs_axis` holds for its position.
Values WithAxisOfExamples(const Call& call, const Batch& batch,
                          absl::FunctionRef<bool(size_t)> needs_axis);

// For an op whose operands broadcast against each other.
Value BatchElementwise(const Call& call, const Batch& batch);
// For an op with the attribute "axis", or "axes".
Value BatchAlongAxis(const Call& call, const Batch& batch);
Value BatchOverAxes(const Call& call, const Batch& batch);
// For an op that works on each position of its arrays' shared first axis alone.
Values BatchRows(const Call& call, const Batch& batch);
// For an op whose stated derivative is only a shortcut to that of its expansion.
Values BatchExpansion(const Call& call, const Batch& batch);
// For any op: a loop over the examples.
Values BatchOneByOne(const Call& call, const Batch& batch);

// The types of the operands in a single example.
std::vector<Type> ExampleTypes(const Call& call, const Batch& batch);

}  // namespace pullback::internal
