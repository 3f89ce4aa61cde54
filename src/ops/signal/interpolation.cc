#include "pullback/ops/interpolation.h"

#include <array>

#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/control_flow.h"
#include "pullback/ops/index.h"
#include "pullback/ops/slice.h"

namespace pullback {

using internal::Apply;

Value SearchSorted(Operand sorted, Operand values, const SearchSortedOptions& options) {
  return Apply("SearchSorted", {sorted, values}, {{"right", options.right}});
}

Value Interpolate(Operand x, Operand knots, Operand values, const InterpolateOptions& options) {
  constexpr std::array kMethods = {"linear", "cubic", "monotone"};
  return Apply("Interpolate", {x, knots, values},
               {{"method", std::string(kMethods.at(static_cast<size_t>(options.method)))},
                {"extrapolate", options.extrapolate}});
}

namespace internal {
namespace {

Value ComesBefore(Value element, Value value, bool right) {
  const Value less = right ? element <= value : element < value;
  if (!IsFloat(value.dtype())) return less;
  return less | (right ? IsNan(value) : IsNan(value) & !IsNan(element));
}

// For tables [b, n] and values [b, m]. Every search halves the same lengths, so none branches.
Value SearchRows(Value tables, Value values, bool right) {
  const Dim n = tables.dim(1);
  // Only an ONNX export keeps a length unknown.
  if (!n.is_known() || n.size() <= 8) {
    return Sum(Cast(ComesBefore(Unsqueeze(tables, 2), Unsqueeze(values, 1), right), kInt64), {{1}});
  }
  Value count = Full(*values.builder(), {kInt64, values.shape()}, 0);
  for (int64_t candidates = n.size() + 1; candidates > 1; candidates -= candidates / 2) {
    const int64_t half = candidates / 2;
    const Value element = GatherAlong(tables, count + (half - 1), 1);
    count = Where(ComesBefore(element, values, right), count + half, count);
  }
  return count;
}

Value ExpandSearchSorted(const Call& call) {
  SharedDType(call.operands, Domain::kNumbers);
  const Shape& table = call[0].shape();
  const Shape& shape = call[1].shape();
  const int64_t batch = std::ssize(table) - 1;
  Require(batch >= 0, "needs an array to search, not a scalar");
  Require(batch <= std::ssize(shape) && call.Equal(Shape(table.begin(), table.end() - 1),
                                                   Shape(shape.begin(), shape.begin() + batch)),
          "the values ", shape, " must start with all but the last axis of ", table);
  const Dim rows = SizeOfAxes(table, 0, batch);
  return Reshape(SearchRows(Reshape(call[0], {rows, table.back()}),
                            Reshape(call[1], {rows, SizeOfAxes(shape, batch, std::ssize(shape))}),
                            call.attributes.Bool("right")),
                 shape);
}

Value BatchSearchSorted(const Call& call, const Batch& batch) {
  const bool shares_table = !batch.mapped[0] && call[0].rank() == 1;
  return call.Reapply(shares_table ? Values{call[0], call[1]} : AllMapped(call, batch));
}

// Without the last row, and without the first.
Value Earlier(Value x) { return Narrow(x, 0, 0, x.dim(0) - 1); }
Value Later(Value x) { return Narrow(x, 0, 1, x.dim(0) - 1); }

// The next two give the slopes [n, k] at the knots, from the widths [n − 1, 1] of the pieces and
// their secants [n − 1, k].

// Equal curvatures on both sides of each knot make a tridiagonal system. Its diagonal dominates, so
// elimination needs no pivots.
Value SplineSlopes(Value widths, Value secants) {
  const Value weights = Pad(1 / widths, {1, 0}, {1, 0});
  const Value pulls = Pad(3 * secants / widths, {1, 0}, {1, 0});
  const auto eliminate = [](const Values& above, const Values& row) {
    const Value pivot = 2 * (row[0] + row[1]) - row[0] * above[0];
    const Values reduced = {row[1] / pivot, (row[2] - row[0] * above[1]) / pivot};
    return ScanResult{reduced, reduced};
  };
  const auto substitute = [](const Values& below, const Values& row) {
    const Value slope = row[1] - row[0] * below[0];
    return ScanResult{{slope}, {slope}};
  };
  Builder& builder = *widths.builder();
  const Value zero = Full(builder, {widths.dtype(), {1}}, 0);
  const Value zeros = Full(builder, {widths.dtype(), {secants.dim(1)}}, 0);
  const Values rows = {Earlier(weights), Later(weights), Earlier(pulls) + Later(pulls)};
  return Scan({zeros}, Scan({zero, zeros}, rows, eliminate).outputs, substitute, {.reverse = true})
      .outputs[0];
}

// Fritsch and Butland's harmonic mean of the secants, and at the ends a parabola's slope, limited.
Value MonotoneSlopes(Value widths, Value secants) {
  const Value before = Earlier(secants);
  const Value after = Later(secants);
  const Value share =
      (Earlier(widths) + 2 * Later(widths)) / (3 * (Earlier(widths) + Later(widths)));
  const Value inner = Where(Sign(before) * Sign(after) <= 0, 0,
                            before * (after / (share * after + (1 - share) * before)));

  const Value last = Reshape(DimValue(*widths.builder(), widths.dim(0) - 1, kInt64), {1});
  const auto at_end = [&](Value piece, Value next) {
    const Value own = Gather(secants, piece);
    const Value width = Gather(widths, piece);
    const Value slope =
        own + (own - Gather(secants, next)) * width / (width + Gather(widths, next));
    return Where(Sign(slope) != Sign(own), 0, Where(Abs(slope) > 3 * Abs(own), 3 * own, slope));
  };
  return Concat(
      {at_end(ZerosLike(last), Minimum(last, 1)), inner, at_end(last, Maximum(last - 1, 0))}, 0);
}

Value ExpandInterpolate(const Call& call) {
  SharedDType(call.operands, Domain::kFloats);
  const auto& method = call.attributes.Get<std::string>("method");
  Require(method == "linear" || method == "cubic" || method == "monotone", "has no method ",
          method);
  Require(call[1].rank() == 1 && call[2].rank() > 0 && call.Equal(call[1].dim(0), call[2].dim(0)),
          "needs a vector of knots and a row of values for each, not ", call[1].shape(), " and ",
          call[2].shape());
  const Dim n = call[1].dim(0);
  Require(!n.is_known() || n.size() >= 2, "needs two knots or more, not ", n);
  const Value knots = Check(call[1], All(Earlier(call[1]) < Later(call[1])) & IsFinite(call[1]),
                            "the knots must be finite and increase strictly");
  const Value values = Reshape(call[2], {n, SizeOfAxes(call[2].shape(), 1, call[2].rank())});
  const Value x = Reshape(call[0], {ElementCount(call[0].shape())});

  const Value piece = SearchSorted(Earlier(Later(knots)), x, {.right = true});
  const Value start = Gather(knots, piece);
  const Value width = Unsqueeze(Gather(knots, piece + 1) - start, 1);
  const Value position = Unsqueeze(x - start, 1) / width;
  const Value t = Clip(position, 0, 1);
  const Value left = Gather(values, piece);
  const Value right = Gather(values, piece + 1);
  const Value rise = right - left;
  // From the nearer knot, so that both are met exactly.
  Value y = Where(t < 0.5, left + t * rise, right - (1 - t) * rise);

  Value slope_beyond = rise;  // For a unit of `position`, like the two below.
  if (method != "linear") {
    const Value widths = Unsqueeze(Later(knots) - Earlier(knots), 1);
    const Value secants = (Later(values) - Earlier(values)) / widths;
    const Value slopes = (method == "cubic" ? SplineSlopes : MonotoneSlopes)(widths, secants);
    const Value leaving = width * Gather(slopes, piece);
    const Value arriving = width * Gather(slopes, piece + 1);
    y += t * (1 - t) * ((1 - t) * (leaving - rise) - t * (arriving - rise));
    slope_beyond = Where(position < 0, leaving, arriving);
  }
  if (call.attributes.Bool("extrapolate")) {
    y = Where(position == t, y, y + (position - t) * slope_beyond);
  }
  return Reshape(y, Replaced(call[2].shape(), 0, call[0].shape()));
}

}  // namespace

void RegisterInterpolation(OpRegistry& ops) {
  ops.Add(
      {.name = "SearchSorted",
       .summary = "For a sorted last axis and values, how many elements come before each value.",
       .arity = 2,
       .attributes = {{"right", false}},
       .expand = ExpandSearchSorted,
       .batch = BatchSearchSorted});
  ops.Add({.name = "Interpolate",
           .summary = "For operands x, knots and values, the linear, cubic or monotone curve at x.",
           .arity = 3,
           .attributes = {{"method", std::string("linear")}, {"extrapolate", false}},
           .expand = ExpandInterpolate});
}

}  // namespace internal
}  // namespace pullback
