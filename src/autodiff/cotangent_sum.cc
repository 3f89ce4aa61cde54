#include "autodiff/cotangent_sum.h"

#include <algorithm>
#include <map>

#include "ops/rules.h"
#include "pullback/ops/slice.h"

namespace pullback::internal {
namespace {

// The one place where broadcasting is undone.
Value SumToShape(Value term, const Shape& shape) {
  const int64_t added = term.rank() - std::ssize(shape);
  Ints axes;
  for (int64_t axis = 0; axis < term.rank(); ++axis) {
    if (axis < added || (shape[axis - added] == 1 && term.shape()[axis] != 1)) axes.push_back(axis);
  }
  return ReshapeIfNeeded(axes.empty() ? term : Sum(term, {axes}), shape);
}

struct Piece {
  explicit Piece(Value padded)
      : part(padded.builder(), NodeOf(padded).operands[0]),
        axis(NormalizeAxis(NodeOf(padded).attributes.Int("axis"), padded.shape())),
        start(NodeOf(padded).attributes.Get<Dim>("start")),
        count(part.dim(axis)) {}

  Value part;
  int64_t axis;
  Dim start;
  Dim count;
};

bool IsFixedSlice(Value term) {
  const Node& node = NodeOf(term);
  if (!node.op->Has(Trait::kPlacesSlice) || node.attributes.Int("step") != 1) return false;
  const Piece piece(term);
  return piece.start.is_known() && piece.count.is_known() && piece.count != 0;
}

// Parts of one axis by their start and end.
using Parts = std::map<std::pair<int64_t, int64_t>, Value>;

// Joins as many parts as do not overlap, with zeros between them, and removes those from `parts`.
Value JoinDisjoint(Parts& parts, int64_t axis, Value like) {
  Values joined;
  int64_t end = 0;
  const auto fill_to = [&](const Dim& position) {
    if (position == end) return;
    joined.push_back(
        Full(*like.builder(), {like.dtype(), Replaced(like.shape(), axis, {position - end})}, 0));
  };
  for (auto next = parts.begin(); next != parts.end(); next = parts.lower_bound({end, 0})) {
    fill_to(next->first.first);
    joined.push_back(next->second);
    end = next->first.second;
    parts.erase(next);
  }
  fill_to(like.dim(axis));
  return Concat(joined, axis);
}

}  // namespace

void CotangentSum::Add(Value term, const Shape& shape) {
  term = SumToShape(term, shape);
  if (IsFixedSlice(term)) {
    slices_.push_back(term);
  } else {
    total_ = AddTerms(total_, term);
  }
}

Value CotangentSum::Total() {
  const Values slices = std::exchange(slices_, {});
  if (slices.size() == 1) return total_ = AddTerms(total_, slices[0]);
  std::map<int64_t, Parts> by_axis;
  for (const Value slice : slices) {
    const Piece piece(slice);
    Value& part = by_axis[piece.axis][{piece.start.size(), (piece.start + piece.count).size()}];
    part = AddTerms(part, piece.part);
  }
  for (auto& [axis, parts] : by_axis) {
    while (!parts.empty()) total_ = AddTerms(total_, JoinDisjoint(parts, axis, slices[0]));
  }
  return total_;
}

}  // namespace pullback::internal
