#include <tuple>

#include "base/visit_dtype.h"
#include "cpu/kernels/targets.h"
#include "graph/scalar_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/elementwise.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>
#if HWY_TARGET != HWY_SCALAR
#include "cpu/kernels/vector_math-inl.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

Kernel Find(Primitive /*primitive*/, DType /*dtype*/) { return nullptr; }

#else

// An array of T, read and written as vectors.
template <typename T>
struct Numbers {
  using Stored = T;
  using Lanes = Vec<T>;

  static HWY_INLINE Lanes Splat(T x) { return hn::Set(Tag<T>(), x); }
  template <bool kWhole>
  static HWY_INLINE Lanes Load(const T* from, int64_t count) {
    return LoadLanes<kWhole>(Tag<T>(), from, count);
  }
  template <bool kWhole>
  static HWY_INLINE void Store(Lanes v, T* to, int64_t count) {
    StoreLanes<kWhole>(v, Tag<T>(), to, count);
  }
};

// An array of bool, read and written as masks for vectors of T.
template <typename T>
struct Conditions {
  using Stored = uint8_t;
  using Lanes = hn::Mask<Tag<T>>;
  using Bytes = hn::Rebind<uint8_t, Tag<T>>;
  using Bits = hn::RebindToUnsigned<Tag<T>>;

  static HWY_INLINE Lanes Splat(uint8_t x) { return hn::FirstN(Tag<T>(), x * kLanes<T>); }
  template <bool kWhole>
  static HWY_INLINE Lanes Load(const uint8_t* from, int64_t count) {
    return hn::RebindMask(Tag<T>(),
                          hn::Ne(Widen(LoadLanes<kWhole>(Bytes(), from, count)), hn::Zero(Bits())));
  }
  template <bool kWhole>
  static HWY_INLINE void Store(Lanes mask, uint8_t* to, int64_t count) {
    const auto ones = hn::IfThenElseZero(hn::RebindMask(Bits(), mask), hn::Set(Bits(), 1));
    if constexpr (sizeof(T) == 1) {
      StoreLanes<kWhole>(ones, Bytes(), to, count);
    } else {
      StoreLanes<kWhole>(hn::TruncateTo(Bytes(), ones), Bytes(), to, count);
    }
  }

 private:
  static HWY_INLINE hn::Vec<Bits> Widen(hn::Vec<Bytes> bytes) {
    if constexpr (sizeof(T) == 1) {
      return bytes;
    } else if constexpr (sizeof(T) == 4) {
      return hn::PromoteTo(Bits(), bytes);
    } else {
      return hn::PromoteTo(Bits(), hn::PromoteTo(hn::Rebind<uint32_t, Tag<T>>(), bytes));
    }
  }
};

// The rows of an operand in turn. A row may be one element repeated.
template <typename Array>
class Source {
 public:
  HWY_INLINE Source(const KernelCall& call, size_t array, int64_t plane)
      : row_(call.Row<typename Array::Stored>(array, plane, 0)),
        row_stride_(call.stride(array, 1)),
        repeats_(call.stride(array, 2) == 0) {}

  HWY_INLINE void NextRow() { row_ += row_stride_; }

  // One branch serves several vectors, which is cheaper than a kernel for each mix of operands.
  template <int kVectors, int64_t kStep, bool kWhole>
  HWY_INLINE std::array<typename Array::Lanes, kVectors> Load(int64_t k, int64_t count) const {
    std::array<typename Array::Lanes, kVectors> block;
    if (repeats_) {
      const typename Array::Lanes splat = Array::Splat(*row_);
      for (int v = 0; v < kVectors; ++v) block[v] = splat;
    } else {
      for (int v = 0; v < kVectors; ++v) {
        block[v] = Array::template Load<kWhole>(row_ + k + v * kStep, count);
      }
    }
    return block;
  }

 private:
  const typename Array::Stored* row_;
  int64_t row_stride_;
  bool repeats_;
};

template <Primitive kOp>
struct Single {
  // Calls into SLEEF gain nothing from unrolling.
  static constexpr int kUnroll = TraitsOf(kOp).costly ? 1 : 4;
  static HWY_INLINE auto Apply(auto... x) { return VectorApply<kOp>(x...); }
};

template <typename T, typename Function, typename Result, typename... Operands>
struct Map {
  static bool Run(const KernelCall& call) {
    RunRows(call, std::index_sequence_for<Operands...>());
    return true;
  }

 private:
  static constexpr int64_t kStep = kLanes<T>;
  using Stored = typename Result::Stored;

  template <size_t... kOperand>
  static HWY_INLINE void RunRows(const KernelCall& call,
                                 std::index_sequence<kOperand...> /*operands*/) {
    for (int64_t i = 0; i < call.extent[0]; ++i) {
      RunPlane(call.Row<Stored>(0, i, 0), call.stride(0, 1), call.extent[1], call.extent[2],
               Source<Operands>(call, kOperand + 1, i)...);
    }
  }

  static HWY_INLINE void RunPlane(Stored* result, int64_t stride, int64_t rows, int64_t size,
                                  Source<Operands>... sources) {
    for (; rows > 0; --rows, result += stride, (sources.NextRow(), ...)) {
      RunRow(result, size, sources...);
    }
  }

  static HWY_INLINE void RunRow(Stored* result, int64_t size, const Source<Operands>&... sources) {
    constexpr int kUnroll = Function::kUnroll;
    int64_t k = 0;
    for (; kUnroll > 1 && k + kUnroll * kStep <= size; k += kUnroll * kStep) {
      Block<kUnroll, true>(result + k, kStep,
                           sources.template Load<kUnroll, kStep, true>(k, kStep)...);
    }
    for (; k + kStep <= size; k += kStep) {
      Block<1, true>(result + k, kStep, sources.template Load<1, kStep, true>(k, kStep)...);
    }
    if (k < size) {
      Block<1, false>(result + k, size - k, sources.template Load<1, kStep, false>(k, size - k)...);
    }
  }

  template <int kVectors, bool kWhole>
  static HWY_INLINE void Block(Stored* result, int64_t count, const auto&... blocks) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Result::template Store<kWhole>(Function::Apply(blocks[v]...), result + v * kStep, count);
    }
  }
};

template <Primitive kOp, typename T>
Kernel SingleKernel() {
  using N = Numbers<T>;
  if constexpr (kOp == Primitive::kWhere) {
    return Map<T, Single<kOp>, N, Conditions<T>, N, N>::Run;
  } else if constexpr (IsComparison(kOp)) {
    return Map<T, Single<kOp>, Conditions<T>, N, N>::Run;
  } else if constexpr (ArityOf(kOp) == 2) {
    return Map<T, Single<kOp>, N, N, N>::Run;
  } else {
    return Map<T, Single<kOp>, N, N>::Run;
  }
}

Kernel Find(Primitive primitive, DType dtype) {
  return VisitArithmetic(dtype, [&]<typename T>() {
    return VisitElementwise<Kernel>(primitive, []<Primitive kOp>() -> Kernel {
      using Lane = std::conditional_t<std::same_as<T, bool>, uint8_t, T>;
      if constexpr (HasVectorForm<kOp, T>()) return SingleKernel<kOp, Lane>();
      return nullptr;
    });
  });
}

#endif

}  // namespace
}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::internal {

HWY_EXPORT(Find);

Kernel FindVectorElementwise(const InstructionSet& set, Primitive primitive, DType dtype) {
  return HWY_DISPATCH_TABLE(Find)[DispatchIndex(set)](primitive, dtype);
}

}  // namespace pullback::internal
#endif
