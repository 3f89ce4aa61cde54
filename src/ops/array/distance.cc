#include "pullback/ops/distance.h"

#include "ops/array/reduction.h"
#include "ops/families.h"
#include "ops/hiding.h"
#include "ops/hopes.h"
#include "pullback/ops/math.h"

namespace pullback {

using internal::Apply;
using internal::ToAttributes;

Value Norm1(Operand x, const ReduceOptions& options) {
  return Apply("Norm1", {x}, ToAttributes(options));
}
Value Norm2(Operand x, const ReduceOptions& options) {
  return Apply("Norm2", {x}, ToAttributes(options));
}
Value NormMax(Operand x, const ReduceOptions& options) {
  return Apply("NormMax", {x}, ToAttributes(options));
}
Value Normalize(Operand x, const std::vector<int64_t>& axes) {
  return Apply("Normalize", {x}, {{"axes", axes}});
}
Value Dot(Operand x, Operand y, const ReduceOptions& options) {
  return Apply("Dot", {x, y}, ToAttributes(options));
}
Value CosineSimilarity(Operand x, Operand y, const ReduceOptions& options) {
  return Apply("CosineSimilarity", {x, y}, ToAttributes(options));
}
Value CosineDistance(Operand x, Operand y, const ReduceOptions& options) {
  return Apply("CosineDistance", {x, y}, ToAttributes(options));
}
Value EuclideanDistance(Operand x, Operand y, const ReduceOptions& options) {
  return Apply("EuclideanDistance", {x, y}, ToAttributes(options));
}
Value ManhattanDistance(Operand x, Operand y, const ReduceOptions& options) {
  return Apply("ManhattanDistance", {x, y}, ToAttributes(options));
}
Value JaccardDistance(Operand x, Operand y, const ReduceOptions& options) {
  return Apply("JaccardDistance", {x, y}, ToAttributes(options));
}
Value HammingDistance(Operand x, Operand y, const ReduceOptions& options) {
  return Apply("HammingDistance", {x, y}, ToAttributes(options));
}

namespace internal {
namespace {

// The power of two that keeps the squares of x from overflowing or vanishing, which is usually 1.
struct SafeScale {
  SafeScale(Value x, const ReduceOptions& kept) {
    RequireDomain(x, Domain::kFloats);
    const bool wide = x.dtype() == kFloat64;
    const double most = wide ? 0x1p250 : 0x1p30;
    const double step = wide ? 0x1p600 : 0x1p86;
    const Value size = Sum(Abs(StopGradient(x)), kept);
    const Value usual = (size < most) & ((size > 1 / most) | (size == 0));
    const auto unless_usual = [&](double if_small) {
      return Usually(usual, 1, Where(size < 1, ScalarLike(x, if_small), 1 / if_small));
    };
    factor = unless_usual(step);
    inverse = unless_usual(1 / step);
  }

  Value factor;
  Value inverse;
};

OpDef Norm2Op() {
  OpDef op = Reducer("Norm2", "√Σ x².", 1, [](const Call& call, const Reduction& r) {
    const SafeScale scale(call[0], r.kept());
    return r.Finish(scale.inverse * Sqrt(Sum(Square(call[0] * scale.factor), r.kept())));
  });
  op.jvp = [](const Call& call, const Values& tangents) {
    const Reduction r(call[0].shape(), call.attributes);
    return Sum(tangents[0] * Normalize(call[0], r.options().axes), r.options());
  };
  op.squared = [](const Call& call) { return Apply("Sum", {Square(call[0])}, call.attributes); };
  op.batch = BatchOverAxes;
  return op;
}

Value ExpandNormalize(const Call& call) {
  const ReduceOptions kept = {call.attributes.Get<Ints>("axes"), true};
  const Value scaled = call[0] * SafeScale(call[0], kept).factor;
  const Value squares = Sum(Square(scaled), kept);
  // It jumps at 0, and hiding by a factor that moves keeps its derivative there from being finite.
  return scaled * Hide(Rsqrt(squares), Nonzero(squares), Hiding::kFactor);
}

Value ExpandCosineSimilarity(const Call& call, const Reduction& r) {
  const Shape shape = BroadcastOperandShapes(call);
  const auto unit = [&](Value x) {
    x = BroadcastIfNeeded(x, shape);
    // As for any distance, the slope at 0 is taken to be 0.
    return Hide(Normalize(x, r.options().axes), Max(Abs(x), r.kept()) != 0, Hiding::kFlat);
  };
  return Dot(unit(call[0]), unit(call[1]), r.options());
}

Value ExpandJaccard(const Call& call, const Reduction& r) {
  SharedDType(call.operands, Domain::kFloats);
  const Value total = Sum(Maximum(call[0], call[1]), r.options());
  return Where(total == 0, 0, 1 - Sum(Minimum(call[0], call[1]), r.options()) / total);
}

Value ExpandHamming(const Call& call, const Reduction& r) {
  const DType dtype = call[0].dtype() == kFloat64 ? kFloat64 : kFloat32;
  return Mean(Cast(call[0] != call[1], dtype), r.options());
}

}  // namespace

void RegisterDistance(OpRegistry& ops) {
  ops.Add(Reducer("Norm1", "The sum of magnitudes.", 1,
                  [](const Call& c, const Reduction& r) { return Sum(Abs(c[0]), r.options()); }));
  ops.Add(Norm2Op());
  ops.Add(Reducer("NormMax", "The largest magnitude.", 1, [](const Call& c, const Reduction& r) {
    return Maximum(Max(Abs(c[0]), r.options()), 0);
  }));
  ops.Add({.name = "Normalize",
           .summary = "x scaled to unit Norm2. Zeros stay zeros.",
           .attributes = {{"axes", Ints()}},
           .expand = ExpandNormalize});
  ops.Add(Reducer("Dot", "Σ x·y.", 2,
                  [](const Call& c, const Reduction& r) { return Sum(c[0] * c[1], r.options()); }),
          {Trait::kProduct, Trait::kDot});
  ops.Add(Reducer("CosineSimilarity", "The cosine of the angle between x and y.", 2,
                  ExpandCosineSimilarity));
  ops.Add(
      Reducer("CosineDistance", "1 − CosineSimilarity.", 2, [](const Call& c, const Reduction& r) {
        return 1 - CosineSimilarity(c[0], c[1], r.options());
      }));
  OpDef euclidean =
      Reducer("EuclideanDistance", "Norm2(x − y).", 2,
              [](const Call& c, const Reduction& r) { return Norm2(c[0] - c[1], r.options()); });
  euclidean.squared = [](const Call& c) {
    return Apply("Sum", {Square(c[0] - c[1])}, c.attributes);
  };
  ops.Add(std::move(euclidean));
  ops.Add(Reducer("ManhattanDistance", "Norm1(x − y).", 2, [](const Call& c, const Reduction& r) {
    return Norm1(c[0] - c[1], r.options());
  }));
  ops.Add(Reducer("JaccardDistance", "1 − Σ min(x, y) / Σ max(x, y).", 2, ExpandJaccard));
  ops.Add(Reducer("HammingDistance", "The fraction of elements that differ.", 2, ExpandHamming));
}

}  // namespace internal
}  // namespace pullback
