#include "codegen/lanes.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "codegen/arithmetic.h"
#include "codegen/memory.h"

namespace pullback::internal::codegen {
namespace {

using Elements = std::span<const Expr>;
using FewExprs = absl::InlinedVector<Expr, kMostLanes>;

Expr Whole(Expr element) { return {element.builder, element.index}; }
bool IsLane(Expr element) { return element.lane != kAbsent; }

// Bools do not move between lanes as they are, since a machine may keep them in a bit each.
Expr AsNumber(Expr condition) {
  const Expr number = Convert(Whole(condition), condition.builder->dialect().widest);
  return IsLane(condition) ? Extract(number, condition.lane) : number;
}

Expr Shuffle(Expr a, Expr b, const LaneBits& pattern) {
  return a.builder->Pure({.op = Op::kShuffle,
                          .dtype = a.dtype(),
                          .form = Form::kVector,
                          .number = a.builder->Intern(pattern)},
                         a, b);
}

bool AreOne(Elements elements) {
  return std::ranges::count(elements, elements[0]) == std::ssize(elements);
}

bool AreInOrder(Elements elements) {
  return std::ranges::all_of(elements, [&, lane = 0](Expr element) mutable {
    return element == Expr{element.builder, elements[0].index, lane++};
  });
}

std::optional<Place> AdjacentPlace(Elements elements) {
  const std::optional<Place> first = PlaceOf(elements[0]);
  for (int64_t i = 1; first && i < std::ssize(elements); ++i) {
    if (PlaceOf(elements[i]) != first->After(i * SizeOf(elements[0].dtype()))) return std::nullopt;
  }
  return first;
}

// The vectors of which elements are lanes, and the scalars other than constants, each once.
struct Parts {
  explicit Parts(Elements elements) {
    for (const Expr element : elements) {
      has_constants |= element.is_constant();
      FewExprs& kind = IsLane(element) ? vectors : scalars;
      if (!element.is_constant() && std::ranges::count(kind, Whole(element)) == 0) {
        kind.push_back(Whole(element));
      }
    }
  }

  FewExprs vectors;
  FewExprs scalars;
  bool has_constants = false;
};

// Of each of these vectors, the group of lanes that holds `lane`, interleaved. Each step serves all
// the lanes of its group, so a whole transposition takes n·log n shuffles.
Expr Interleave(Elements vectors, int count, int lane) {
  if (count == 1) return vectors[0];
  const int half = count / 2;
  const int lanes = vectors[0].builder->dialect().lanes;
  const int group = lanes / count;
  const Expr a = Interleave(vectors.first(std::min<size_t>(half, vectors.size())), half, lane);
  const Expr b = std::ssize(vectors) > half ? Interleave(vectors.subspan(half), half, lane) : a;
  LaneBits pattern = {};
  for (int i = 0; i < lanes; ++i) {
    const int member = lane / group % 2 * group + i / count;
    pattern[i] = (i % count < half ? 0 : lanes) + member * half + i % half;
  }
  return Shuffle(a, b, pattern);
}

bool IsColumn(Elements elements, const Parts& parts) {
  return parts.vectors.size() == elements.size() &&
         2 * std::ssize(elements) > elements[0].builder->dialect().lanes &&
         std::ranges::count(elements, elements[0].lane, &Expr::lane) == std::ssize(elements);
}

Expr ConstantsOf(Elements elements) {
  LaneBits bits = {};
  const Expr any = *std::ranges::find_if(elements, &Expr::is_constant);
  for (size_t i = 0; i < elements.size(); ++i) {
    bits[i] = any.builder->BitsOf(elements[i].is_constant() ? elements[i] : any);
  }
  return any.builder->Bits(any.dtype(), bits, static_cast<int>(elements.size()));
}

// Takes in one more vector with each shuffle.
Expr ShuffleTogether(FewExprs wanted, FewExprs sources) {
  const int lanes = wanted[0].builder->dialect().lanes;
  if (sources.size() == 1) sources.push_back(sources[0]);
  Expr merged = sources[0];
  for (const Expr source : std::span(sources).subspan(1)) {
    LaneBits pattern = {};
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (Whole(wanted[i]) == source) pattern[i] = lanes + wanted[i].lane;
      if (Whole(wanted[i]) == merged) pattern[i] = wanted[i].lane;
    }
    const Expr both = Shuffle(merged, source, pattern);
    for (int i = 0; i < std::ssize(wanted); ++i) {
      if (Whole(wanted[i]) == merged || Whole(wanted[i]) == source) {
        wanted[i] = {both.builder, both.index, i};
      }
    }
    merged = both;
  }
  return merged;
}

// The scalars become one more vector, and so do the constants.
Expr Merge(Elements elements, const Parts& parts) {
  FewExprs sources = parts.vectors;
  const Expr scalars = parts.scalars.empty() ? Expr() : Widen(JoinScalars(parts.scalars));
  const Expr constants = parts.has_constants ? Widen(ConstantsOf(elements)) : Expr();
  FewExprs wanted(elements.begin(), elements.end());
  for (int i = 0; Expr & element : wanted) {
    const auto scalar = std::ranges::find(parts.scalars, element);
    if (scalar != parts.scalars.end()) {
      element = {scalars.builder, scalars.index, static_cast<int>(scalar - parts.scalars.begin())};
    }
    if (element.is_constant()) element = {constants.builder, constants.index, i};
    ++i;
  }
  for (const Expr source : {scalars, constants}) {
    if (source.ok()) sources.push_back(source);
  }
  return ShuffleTogether(std::move(wanted), std::move(sources));
}

}  // namespace

Expr Extract(Expr x, int lane) {
  if (!x.is_vector()) return x;
  if (x.is_constant()) return x.builder->Bits(x.dtype(), x.builder->BitsOf(x, lane));
  if (x.statement().op == Op::kBroadcast) return x.operand(0);
  if (x.statement().op != Op::kJoin) return {x.builder, x.index, lane};
  const auto half = static_cast<int>(x.statement().number);
  return lane < half ? Extract(x.operand(0), lane) : Extract(x.operand(1), lane - half);
}

Expr Materialize(Expr x) {
  if (!IsLane(x)) return x;
  if (x.dtype() == kBool) return Convert(Materialize(AsNumber(x)), kBool);
  if (const std::optional<Place> place = PlaceOf(x)) return Load(*place, x.dtype());
  return x.builder->Pure(
      {.op = Op::kLane, .dtype = x.dtype(), .form = Form::kScalar, .number = x.lane}, Whole(x));
}

Expr Widen(Expr x) {
  if (x.is_vector()) return x;
  CodeBuilder& builder = *x.builder;
  if (x.is_constant()) {
    LaneBits bits;
    bits.fill(builder.BitsOf(x));
    return builder.Pure({.op = Op::kConstant,
                         .dtype = x.dtype(),
                         .form = Form::kVector,
                         .number = builder.Intern(bits)});
  }
  if (x.dtype() == kBool) return Convert(Widen(AsNumber(x)), kBool);
  return builder.Pure({Op::kBroadcast, x.dtype(), Form::kVector}, Materialize(x));
}

Expr JoinScalars(Elements scalars) {
  if (scalars.size() == 1) return Materialize(scalars[0]);
  if (scalars[0].dtype() == kBool) {
    FewExprs numbers;
    for (const Expr scalar : scalars) numbers.push_back(AsNumber(scalar));
    return Convert(JoinScalars(numbers), kBool);
  }
  const size_t half = std::bit_ceil(scalars.size()) / 2;
  const Expr a = JoinScalars(scalars.first(half));
  return a.builder->Pure({.op = Op::kJoin,
                          .dtype = a.dtype(),
                          .form = Form::kVector,
                          .number = static_cast<int64_t>(half)},
                         a, JoinScalars(scalars.subspan(half)));
}

Expr Pack(Elements elements) {
  const Expr first = elements[0];
  if (AreOne(elements)) return first;
  if (AreInOrder(elements)) return Whole(first);
  if (std::ranges::all_of(elements, &Expr::is_constant)) return ConstantsOf(elements);
  if (first.dtype() == kBool) {
    FewExprs numbers;
    for (const Expr element : elements) numbers.push_back(AsNumber(element));
    return Convert(Pack(numbers), kBool);
  }
  if (const std::optional<Place> place = AdjacentPlace(elements)) {
    return Load(*place, first.dtype(), static_cast<int>(elements.size()));
  }
  const Parts parts(elements);
  if (IsColumn(elements, parts)) {
    return Interleave(parts.vectors, first.builder->dialect().lanes, first.lane);
  }
  const bool scattered = parts.vectors.empty() && 2 * parts.scalars.size() > elements.size();
  return scattered ? JoinScalars(elements) : Merge(elements, parts);
}

double CostToPack(Elements elements) {
  if (std::ranges::all_of(elements, &Expr::is_constant) || AreInOrder(elements)) return 0;
  if (AreOne(elements)) return IsLane(elements[0]) ? 1.5 : 1;
  if (AdjacentPlace(elements)) return 0.5;
  const Parts parts(elements);
  if (IsColumn(elements, parts)) return 2 * std::bit_width(elements.size());
  return 2 * std::max(static_cast<double>(parts.vectors.size() + parts.scalars.size()) -
                          (parts.has_constants ? 0 : 1),
                      1.0);
}

Expr FirstLanes(Expr x, int count, Expr rest) {
  LaneBits chosen = {};
  std::fill_n(chosen.begin(), count, 1);
  return Choose(x.builder->Bits(kBool, chosen, x.builder->dialect().lanes), x, rest);
}

Expr ReduceLanes(Primitive reduction, Expr x, int count) {
  if (count == 1) return Extract(x, 0);
  if (x.dtype() == kBool) return Convert(ReduceLanes(reduction, AsNumber(x), count), kBool);
  if (!std::has_single_bit(static_cast<unsigned>(count))) {
    x = FirstLanes(x, count, IdentityOf(*x.builder, reduction, x.dtype()));
  }
  for (unsigned half = std::bit_ceil(static_cast<unsigned>(count)) / 2; half > 0; half /= 2) {
    LaneBits pattern = {};
    for (int lane = 0; lane < x.builder->dialect().lanes; ++lane) pattern[lane] = lane ^ half;
    x = Compute(CombinerOf(reduction), x, x.is_vector() ? Shuffle(x, x, pattern) : x);
  }
  return Extract(x, 0);
}

}  // namespace pullback::internal::codegen
