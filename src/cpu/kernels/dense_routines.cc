#include "cpu/kernels/dense_routines.h"

#include <algorithm>

#include "cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/dense_routines.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {
namespace {

using dense::Matrix;
using dense::Rotation;
using dense::Term;
using V = Vec<double>;

constexpr Tag<double> kTag;
constexpr int64_t kStep = kLanes<double>;
// A panel of the right operand, which fills most of L1.
constexpr int64_t kPanelDepth = 128;
constexpr int64_t kPanelWidth = 32;

// A place in some arrays: a whole vector, or what is left at their end.
template <bool kWhole>
struct Place {
  HWY_INLINE V Load(const double* x) const { return LoadLanes<kWhole>(kTag, x + at, count); }
  HWY_INLINE V Load(Term x) const { return hn::Mul(hn::Set(kTag, x.factor), Load(x.array)); }
  HWY_INLINE V Add(Term x, V y) const {
    return hn::MulAdd(hn::Set(kTag, x.factor), Load(x.array), y);
  }
  HWY_INLINE void Store(V v, double* x) const { StoreLanes<kWhole>(v, kTag, x + at, count); }

  int64_t at;
  int64_t count = kStep;
};

// Threads a vector through step(place, vector). Two take turns, which hides a step's latency.
template <Primitive kCombine = Primitive::kAdd>
HWY_INLINE V Fold(int64_t n, const auto& step) {
  V even = hn::Zero(kTag);
  V odd = even;
  int64_t k = 0;
  for (; k + 2 * kStep <= n; k += 2 * kStep) {
    even = step(Place<true>{k}, even);
    odd = step(Place<true>{k + kStep}, odd);
  }
  if (k + kStep <= n) {
    even = step(Place<true>{k}, even);
    k += kStep;
  }
  if (k < n) odd = step(Place<false>{k, n - k}, odd);
  return Combine<kCombine>(even, odd);
}

HWY_INLINE void AssignMultiple(int64_t n, double* y, Term x) {
  Fold(n, [=](auto place, V unused) HWY_ATTR {
    place.Store(place.Load(x), y);
    return unused;
  });
}

void Pack(double* panel, double factor, const Matrix& b) {
  if (b.column_stride == 1) {
    for (int64_t k = 0; k < b.rows; ++k) {
      AssignMultiple(b.columns, panel + k * kPanelWidth, {factor, b.Row(k)});
    }
    return;
  }
  for (int64_t j = 0; j < b.columns; ++j) {
    for (int64_t k = 0; k < b.rows; ++k) panel[k * kPanelWidth + j] = factor * b(k, j);
  }
}

// The lower row of each pair stays in registers, to be the upper one of the next.
template <int kVectors>
HWY_INLINE void RotateVectors(double* row, int64_t stride, std::span<const Rotation> rotations) {
  V upper[kVectors];  // NOLINT(*-c-arrays)
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) upper[v] = hn::LoadU(kTag, row + v * kStep);
  for (const Rotation& rotation : rotations) {
    const V c = hn::Set(kTag, rotation.c);
    const V s = hn::Set(kTag, rotation.s);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const V lower = hn::LoadU(kTag, row + stride + v * kStep);
      hn::StoreU(hn::MulAdd(c, upper[v], hn::Mul(s, lower)), kTag, row + v * kStep);
      upper[v] = hn::NegMulAdd(s, upper[v], hn::Mul(c, lower));
    }
    row += stride;
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) hn::StoreU(upper[v], kTag, row + v * kStep);
}

class VectorRoutines final : public dense::Routines {
 public:
  explicit VectorRoutines(Kernel product) : product_(product) {}

  void Multiply(const Matrix& c, double factor, const Matrix& a, const Matrix& b,
                bool accumulates) const override {
    HWY_ALIGN std::array<double, kPanelDepth * kPanelWidth> panel;
    const KernelLayout layout = {
        .strides = {{{c.stride, 0, 1}, {a.stride, a.column_stride, 0}, {0, kPanelWidth, 1}}},
        .parameters = {1}};
    const int64_t slab = DivideUp(b.rows, DivideUp(b.rows, kPanelDepth));
    for (int64_t k = 0; k < b.rows; k += slab) {
      const int64_t depth = std::min(slab, b.rows - k);
      for (int64_t j = 0; j < c.columns; j += kPanelWidth) {
        const int64_t width = std::min(kPanelWidth, c.columns - j);
        Pack(panel.data(), factor, b.Block(k, j, depth, width));
        product_({.layout = &layout,
                  .extent = {c.rows, depth, width},
                  .data = {&c(0, j), &a(0, k), panel.data()},
                  .accumulate = accumulates || k > 0});
      }
    }
  }

  double Dot(int64_t n, const double* x, const double* y) const override {
    return CombineLanes<Primitive::kAdd>(kTag, Fold(n, [=](auto place, V sum) HWY_ATTR {
                                           return hn::MulAdd(place.Load(x), place.Load(y), sum);
                                         }));
  }

  double Largest(int64_t n, const double* x) const override {
    constexpr Primitive kMaximum = Primitive::kMaximum;
    const double largest =
        CombineLanes<kMaximum>(kTag, Fold<kMaximum>(n, [=](auto place, V so_far) HWY_ATTR {
                                 return Combine<kMaximum>(hn::Abs(place.Load(x)), so_far);
                               }));
    return std::isinf(largest) ? std::numeric_limits<double>::quiet_NaN() : largest;
  }

  void Assign(int64_t n, double* y, Term x) const override { AssignMultiple(n, y, x); }

  void Add(int64_t n, double* y, Term x) const override {
    Fold(n, [=](auto place, V unused) HWY_ATTR {
      place.Store(place.Add(x, place.Load(y)), y);
      return unused;
    });
  }

  double AddAndDot(int64_t n, double* y, Term a, Term b, const double* z) const override {
    return CombineLanes<Primitive::kAdd>(kTag, Fold(n, [=](auto place, V sum) HWY_ATTR {
                                           const V v = place.Add(b, place.Add(a, place.Load(y)));
                                           place.Store(v, y);
                                           return hn::MulAdd(v, place.Load(z), sum);
                                         }));
  }

  void Rotate(const Matrix& a, std::span<const Rotation> rotations) const override {
    int64_t j = 0;
    for (; j + 4 * kStep <= a.columns; j += 4 * kStep) {
      RotateVectors<4>(a.data + j, a.stride, rotations);
    }
    for (; j < a.columns; j += kStep) RotateVectors<1>(a.data + j, a.stride, rotations);
  }

 private:
  Kernel product_;
};

const dense::Routines* Find(const InstructionSet& set) {
  static const VectorRoutines kRoutines(FindMatMul(set, kFloat64));
  return &kRoutines;
}

}  // namespace
}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::internal {

HWY_EXPORT(Find);

const dense::Routines& FindDenseRoutines(const InstructionSet& set) {
  return *HWY_DISPATCH_TABLE(Find)[DispatchIndex(set)](set);
}

}  // namespace pullback::internal
#endif
