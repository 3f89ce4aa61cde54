#include "codegen/packer.h"

#include <algorithm>
#include <bit>

#include "base/round_up.h"
#include "base/strided.h"
#include "codegen/arithmetic.h"
#include "codegen/lanes.h"
#include "codegen/memory.h"
#include "graph/op_def.h"

namespace pullback::internal::codegen {
namespace {

using FewExprs = absl::InlinedVector<Expr, kMostLanes>;

// The elements start, start + step and so on, of which one vector is made.
struct Chunk {
  FewExprs Of(const Exprs& elements) const {
    FewExprs picked;
    for (int lane = 0; lane < count; ++lane) picked.push_back(elements[start + lane * step]);
    return picked;
  }
  void Set(Exprs& elements, Expr vector) const {
    for (int lane = 0; lane < count; ++lane) elements[start + lane * step] = Extract(vector, lane);
  }
  // The same results' term `term`, in an operand of a spread.
  Chunk Term(int64_t term, int64_t terms) const {
    return {start * terms + term, step * terms, count};
  }

  int64_t start;
  int64_t step;
  int count;
};

std::vector<Chunk> Cut(int64_t size, Lines lines, int lanes) {
  std::vector<Chunk> chunks;
  for (int64_t outer = 0; outer < size; outer += lines.length * lines.step) {
    for (int64_t inner = 0; inner < lines.step; ++inner) {
      for (int64_t along = 0; along < lines.length; along += lanes) {
        chunks.push_back({outer + inner + along * lines.step, lines.step,
                          static_cast<int>(std::min<int64_t>(lanes, lines.length - along))});
      }
    }
  }
  return chunks;
}

// Along an axis of `length` that a reshape has merged with the one before or after it.
void AddMergedLines(const Extents& shape, int64_t length, std::vector<Lines>& all) {
  for (int64_t step = ElementCount(shape); const int64_t size : shape) {
    step /= size;
    if (length < 2 || size == length || size % length != 0) continue;
    all.push_back({length, step * size / length});
    all.push_back({length, step});
  }
}

double CostToFetch(const FewExprs& elements) {
  if (elements.size() > 1) return CostToPack(elements);
  return elements[0].lane == kAbsent || PlaceOf(elements[0]) ? 0 : 1.5;
}

double CostOfTerm(const Spread& spread, const Chunk& chunk) {
  double cost = spread.cost;
  for (const auto& [elements, share] : spread.operands) {
    cost += share * CostToFetch(chunk.Of(elements));
  }
  return cost;
}

bool MayContract(Expr element) {
  const Expr whole = {element.builder, element.index};
  const Expr opposite = IsFloat(whole.dtype()) ? OppositeOf(whole) : Expr();
  const Primitive primitive = (opposite.ok() ? opposite : whole).statement().primitive;
  return primitive == Primitive::kMul || primitive == Primitive::kWhere;
}

// Packs the chunks of one operand. A product contracts with its sum only if it is not moved between
// lanes, and has not been moved or folded away before. Unless that holds for all the chunks none
// may contract, or equal elements would round apart.
class OperandPacker {
 public:
  Expr operator()(const FewExprs& elements) {
    const Expr packed = Pack(elements);
    const bool stays = std::ranges::any_of(elements, MayContract) &&
                       packed.index == elements[0].index && packed.lane == kAbsent;
    some_stay_ |= stays;
    some_move_ |= !stays || (elements.size() > 1 && !packed.is_vector());
    return packed;
  }
  bool is_uneven() const { return some_stay_ && some_move_; }

 private:
  bool some_stay_ = false;
  bool some_move_ = false;
};

}  // namespace

std::vector<Lines> Packer::PreferredLines(const Extents& shape) const {
  std::vector<Lines> all;
  const Extents strides = RowMajorStrides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == packing_.size) all.push_back({shape[axis], strides[axis]});
  }
  if (packing_.prefers_last) std::ranges::reverse(all);
  return all;
}

// From a sample of the chunks.
double Packer::CostAcrossResults(const Spread& spread, Lines lines) const {
  const std::vector<Chunk> chunks = Cut(ElementCount(spread.shape), lines, lanes());
  const size_t samples = std::min<size_t>(chunks.size(), 4);
  double cost = 0;
  for (size_t i = 0; i < samples; ++i) {
    const Chunk& chunk = chunks[i * (chunks.size() - 1) / std::max<size_t>(samples - 1, 1)];
    cost += CostOfTerm(spread, chunk.Term(static_cast<int64_t>(i) % spread.terms, spread.terms));
  }
  return cost / static_cast<double>(samples) *
         static_cast<double>(std::ssize(chunks) * spread.terms);
}

double Packer::CostAcrossTerms(const Spread& spread) const {
  const auto count = static_cast<int>(std::min<int64_t>(lanes(), spread.terms));
  const double each =
      CostOfTerm(spread, {0, 1, count}) * static_cast<double>(DivideUp(spread.terms, lanes()));
  return (each + 3 * std::bit_width(static_cast<unsigned>(count - 1))) *
         static_cast<double>(ElementCount(spread.shape));
}

Lines Packer::Cheapest(const Spread& spread, std::span<const Lines> candidates) const {
  if (candidates.size() == 1) return candidates[0];
  std::vector<double> costs;
  for (const Lines lines : candidates) costs.push_back(CostAcrossResults(spread, lines));
  return candidates[std::ranges::min_element(costs) - costs.begin()];
}

Exprs Packer::Compute(const Node& node, const Spread& spread, Formula formula) {
  const int64_t size = ElementCount(spread.shape);
  if (lanes() == 1 || size * spread.terms == 1) return AcrossResults(spread, {}, formula);
  std::vector<Lines> candidates = PreferredLines(spread.shape);
  if (!packing_.elsewhere && !TraitsOf(node.op->primitive).costly) {
    if (!node.origin->derivative) return AcrossResults(spread, {}, formula);
    AddMergedLines(spread.shape, packing_.size, candidates);
    candidates.emplace_back();
  }
  if (!candidates.empty()) return AcrossResults(spread, Cheapest(spread, candidates), formula);
  candidates = {{}, {size, 1}};
  for (int64_t step = size; const int64_t length : spread.shape) {
    step /= length;
    if (length > 1 && length < size) candidates.push_back({length, step});
  }
  AddMergedLines(spread.shape, packing_.size, candidates);
  const Lines lines = Cheapest(spread, candidates);
  const bool across_terms =
      spread.terms > 2 && CostAcrossTerms(spread) < CostAcrossResults(spread, lines);
  return across_terms ? AcrossTerms(spread, formula) : AcrossResults(spread, lines, formula);
}

Exprs Packer::AcrossResults(const Spread& spread, Lines lines, Formula formula) {
  Exprs results(ElementCount(spread.shape));
  absl::InlinedVector<Exprs, 3> terms(spread.operands.size(), Exprs(spread.terms));
  absl::InlinedVector<OperandPacker, 3> pack(spread.operands.size());
  const int first = builder_.size();
  for (const Chunk& chunk : Cut(std::ssize(results), lines, lanes())) {
    builder_.active = chunk.count;
    for (size_t i = 0; i < terms.size(); ++i) {
      for (int64_t term = 0; term < spread.terms; ++term) {
        terms[i][term] = pack[i](chunk.Term(term, spread.terms).Of(spread.operands[i].elements));
      }
    }
    chunk.Set(results, formula(terms));
  }
  if (std::ranges::any_of(pack, &OperandPacker::is_uneven)) builder_.KeepApart(first);
  return results;
}

Exprs Packer::AcrossTerms(const Spread& spread, Formula formula) {
  const int rest = static_cast<int>(spread.terms % lanes());
  absl::InlinedVector<OperandPacker, 3> pack(spread.operands.size());
  const int first = builder_.size();
  const auto run = [&](int64_t start, int64_t length) {
    absl::InlinedVector<Exprs, 3> terms(spread.operands.size());
    for (Chunk chunk : Cut(length, {length, 1}, lanes())) {
      chunk.start += start;
      for (size_t i = 0; i < terms.size(); ++i) {
        terms[i].push_back(pack[i](chunk.Of(spread.operands[i].elements)));
      }
    }
    builder_.active = static_cast<int>(std::min<int64_t>(length, lanes()));
    return formula(terms);
  };
  Exprs results(ElementCount(spread.shape));
  for (int64_t start = 0; Expr & result : results) {
    const int64_t whole = spread.terms - rest;
    Exprs parts;
    if (whole > 0) parts.push_back(run(start, whole));
    if (rest > 0) parts.push_back(run(start + whole, rest));
    if (parts.size() == 2) {
      parts[1] =
          FirstLanes(parts[1], rest, IdentityOf(builder_, spread.reduction, parts[1].dtype()));
    }
    result =
        ReduceLanes(spread.reduction, Reduce(spread.reduction, parts), whole > 0 ? lanes() : rest);
    start += spread.terms;
  }
  if (std::ranges::any_of(pack, &OperandPacker::is_uneven)) builder_.KeepApart(first);
  return results;
}

Exprs Packer::Load(const Place& place, DType dtype, const Extents& shape, const Extents& strides,
                   bool pinned) {
  Exprs elements(ElementCount(shape));
  const Lines lines = {IsDense(shape, strides) ? std::ssize(elements) : 1, 1};
  for (const Chunk& chunk :
       Cut(std::ssize(elements), lines,
           dtype == kBool || builder_.dialect().partial_access ? lanes() : 1)) {
    const int64_t offset =
        lines.length > 1 ? chunk.start : OffsetOf(IndexAt(chunk.start, shape), strides);
    chunk.Set(elements,
              codegen::Load(place.After(offset * SizeOf(dtype)), dtype, chunk.count, pinned));
  }
  return elements;
}

void Packer::Store(const Place& place, const Extents& shape, const Exprs& elements) {
  const int64_t size = std::ssize(elements);
  std::vector<Lines> candidates = {{}, {size, 1}};
  for (int64_t length = size; const int64_t outer : shape) {
    candidates.push_back({length /= outer, 1});
  }
  const Lines lines = Cheapest({.shape = shape, .operands = {{elements}}}, candidates);
  for (const Chunk& chunk : Cut(size, lines, lanes())) {
    codegen::Store(place.After(chunk.start * SizeOf(elements[0].dtype())), Pack(chunk.Of(elements)),
                   chunk.count);
  }
}

std::optional<size_t> Packer::AxisOfLanes(const Extents& shape) const {
  const auto axis = std::ranges::find(shape, packing_.size);
  if (axis == shape.end() || std::ranges::count(shape, packing_.size) > 1) return std::nullopt;
  return axis - shape.begin();
}

// A loop's body is written before it is known what it makes of the carry.
Lines Packer::LinesOfCarry(const Extents& shape) const {
  const int64_t size = ElementCount(shape);
  if (const std::vector<Lines> preferred = PreferredLines(shape); !preferred.empty()) {
    return preferred[0];
  }
  if (!packing_.elsewhere || size < 2 * int64_t{lanes()}) return {};
  return {2 * shape.back() >= lanes() ? shape.back() : size, 1};
}

void Packer::ToCarries(const Extents& shape, const Exprs& elements, Exprs& carries) {
  for (const Chunk& chunk : Cut(std::ssize(elements), LinesOfCarry(shape), lanes())) {
    const Expr packed = Pack(chunk.Of(elements));
    carries.push_back(chunk.count > 1 ? Widen(packed) : packed);
  }
}

void Packer::FromCarries(const Extents& shape, std::span<const Expr>& carries, Exprs& elements) {
  elements.resize(ElementCount(shape));
  for (const Chunk& chunk : Cut(std::ssize(elements), LinesOfCarry(shape), lanes())) {
    chunk.Set(elements, carries[0]);
    carries = carries.subspan(1);
  }
}

}  // namespace pullback::internal::codegen
