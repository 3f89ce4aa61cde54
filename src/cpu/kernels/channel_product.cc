#include "cpu/kernels/channel_product.h"

#include <algorithm>

#include "cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/channel_product.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::internal::HWY_NAMESPACE {
namespace {

// The sums and one row of the right operand fill 16 vector registers.
constexpr int kTileRows = 4;
constexpr int kTileVectors = 3;
// A slab of the inner loop stays in the cache for all the tiles, and rounds little.
constexpr int64_t kSlabDepth = 128;

template <typename T>
class ChannelProduct {
 public:
  static bool Run(const KernelCall& call) {
    const auto [rows, inner, channels] = call.extent;
    for (int64_t first = 0; first < inner; first += kSlabDepth) {
      for (int64_t row = 0; row < rows; row += kTileRows) {
        Rows<kTileRows>(call, row, first);
      }
    }
    return true;
  }

 private:
  static constexpr int64_t kStep = kLanes<T>;

  template <int kRows>
  static HWY_INLINE void Rows(const KernelCall& call, int64_t row, int64_t first) {
    if constexpr (kRows > 1) {
      if (call.extent[0] - row < kRows) return Rows<kRows - 1>(call, row, first);
    }
    const int64_t channels = call.extent[2];
    int64_t k = 0;
    for (; k + kTileVectors * kStep <= channels; k += kTileVectors * kStep) {
      Tile<kRows, kTileVectors>(call, row, first, k);
    }
    for (; k < channels; k += kStep) Tile<kRows, 1>(call, row, first, k);
  }

  // One of a single vector may be ragged.
  template <int kRows, int kVectors>
  static HWY_INLINE void Tile(const KernelCall& call, int64_t row, int64_t first, int64_t channel) {
    constexpr bool kWhole = kVectors > 1;
    const Tag<T> d;
    const auto [runs, left_run, right_run] = call.Parameters<3>();
    const int64_t count = std::min(kStep, call.extent[2] - channel);
    const int64_t depth = std::min(kSlabDepth, call.extent[1] - first);
    const int64_t row_stride = call.stride(1, 0);
    Vec<T> sums[kRows * kVectors];  // NOLINT(*-c-arrays): GCC keeps only these in registers.
#pragma GCC unroll 12
    for (Vec<T>& sum : sums) sum = hn::Zero(d);
    for (int64_t run = 0; run < runs; ++run) {
      const T* left = call.Row<T>(1, row, first) + run * left_run + channel;
      const T* right = call.Row<T>(2, 0, first) + run * right_run + channel;
      for (int64_t j = 0; j < depth; ++j, left += call.stride(1, 1), right += call.stride(2, 1)) {
#pragma GCC unroll 12
        for (int i = 0; i < kRows * kVectors; ++i) {
          const int64_t k = i / kRows * kStep;
          sums[i] = hn::MulAdd(Load<kWhole>(left + i % kRows * row_stride + k, count),
                               Load<kWhole>(right + k, count), sums[i]);
        }
      }
    }
    T* const result = call.Row<T>(0, row, 0) + channel;
    const int64_t result_stride = call.stride(0, 0);
    const bool accumulate = call.accumulate || first > 0;
#pragma GCC unroll 12
    for (int i = 0; i < kRows * kVectors; ++i) {
      T* to = result + i % kRows * result_stride + i / kRows * kStep;
      StoreLanes<kWhole>(accumulate ? hn::Add(sums[i], Load<kWhole>(to, count)) : sums[i], d, to,
                         count);
    }
  }

  template <bool kWhole>
  static HWY_INLINE Vec<T> Load(const T* from, int64_t count) {
    if (!kWhole && !kHasMaskedAccess<T> && count == kStep) return hn::LoadU(Tag<T>(), from);
    return LoadLanes<kWhole>(Tag<T>(), from, count);
  }
};

Kernel Find(DType dtype) {
  return dtype == kFloat32 ? ChannelProduct<float>::Run : ChannelProduct<double>::Run;
}

}  // namespace
}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::internal {

HWY_EXPORT(Find);

Kernel FindChannelProduct(const InstructionSet& set, DType dtype) {
  return HWY_DISPATCH_TABLE(Find)[DispatchIndex(set)](dtype);
}

}  // namespace pullback::internal
#endif
