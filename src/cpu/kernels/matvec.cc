// Products of a matrix and a few vectors. They are bound by memory, and read the matrix once, as it
// is stored.
#include <hwy/cache_control.h>

#include <algorithm>

#include "cpu/kernels/products.h"
#include "cpu/kernels/targets.h"
#include "cpu/machine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/matvec.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu/kernels/half_width-inl.h"

PULLBACK_BEFORE_PAIRS();
namespace pullback::internal::HWY_NAMESPACE {
namespace {

template <typename Stored, int kColumns>
struct Dots {
  static bool Run(const KernelCall& call) {
    // The sums have to leave some of the vector registers free.
    constexpr int kRows = kColumns == 1 || kManyRegisters ? 4 : 2;
    int64_t row = 0;
    for (; row + kRows <= call.extent[0]; row += kRows) Rows<kRows>(call, row);
    for (; row < call.extent[0]; ++row) Rows<1>(call, row);
    return true;
  }

 private:
  using T = Wide<Stored>;
  using V = Vec<T>;
  static constexpr int64_t kStep = kLanes<T>;

  // Short runs keep the rounding of a long sum small, at any vector width.
  template <int kRows>
  static HWY_INLINE void Rows(const KernelCall& call, int64_t row) {
    constexpr int64_t kRun = 256 * kStep;
    for (int64_t column = 0; column < (kColumns == 1 ? 1 : call.extent[2]); column += kColumns) {
      for (int64_t start = 0; start < call.extent[1]; start += kRun) {
        Tile<kRows>(call, row, column, start, std::min(kRun, call.extent[1] - start));
      }
    }
  }

  template <int kRows>
  static HWY_INLINE void Tile(const KernelCall& call, int64_t row, int64_t column, int64_t start,
                              int64_t inner) {
    const Tag<T> d;
    const Stored* left = call.Row<Stored>(1, row, 0) + start;
    const int64_t stride = call.stride(1, 0);
    const int64_t columns = kColumns == 1 ? 1 : call.extent[2] - column;
    std::array<const T*, kColumns> right;  // Missing columns repeat the last.
    for (int c = 0; c < kColumns; ++c) {
      right[c] = call.Row<T>(2, 0, 0) + start +
                 (column + std::min<int64_t>(c, columns - 1)) * call.stride(2, 2);
    }
    V sums[kRows * kColumns];  // NOLINT(*-c-arrays)
#pragma GCC unroll 16
    for (V& sum : sums) sum = hn::Zero(d);
    // The hardware does not foresee several short rows that are read side by side.
    const Stored* ahead = left + 2 * kRows * stride;
    int64_t k = 0;
    for (; k + kStep <= inner; k += kStep) {
      for (size_t i = 0; i < kRows * kStep; i += kCacheLine / sizeof(Stored)) {
        hwy::Prefetch(ahead + i);
      }
      ahead += kRows * kStep;
      Add<true, kRows>(left, stride, right, k, kStep, sums);
    }
    if (k < inner) Add<false, kRows>(left, stride, right, k, inner - k, sums);
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kColumns; ++i) {
      if (i % kColumns >= columns) continue;
      T& result =
          call.Row<T>(0, row + i / kColumns, 0)[(column + i % kColumns) * call.stride(0, 2)];
      result =
          (call.accumulate || start > 0 ? result : 0) + CombineLanes<Primitive::kAdd>(d, sums[i]);
    }
  }

  template <bool kWhole, int kRows>
  static HWY_INLINE void Add(const Stored* left, int64_t stride,
                             const std::array<const T*, kColumns>& right, int64_t k, int64_t count,
                             V* sums) {
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const V factor = LoadWide<kWhole>(left + r * stride + k, count);
#pragma GCC unroll 4
      for (int c = 0; c < kColumns; ++c) {
        V& sum = sums[r * kColumns + c];
        sum = hn::MulAdd(factor, LoadLanes<kWhole>(Tag<T>(), right[c] + k, count), sum);
      }
    }
  }
};

// Adds a few rows of the right operand at a time, each scaled, to rows of the result.
template <typename Stored, int kRows>
struct ScaledRows {
  static bool Run(const KernelCall& call) {
    const auto [rows, inner, columns] = call.extent;
    for (int64_t k = 0; k < inner; k += kDepth) {
      for (int64_t row = 0; row < rows; row += kRows) {
        Block block = {.right = call.Row<Stored>(2, 0, k),
                       .right_stride = call.stride(2, 1),
                       .result = call.Row<float>(0, row, 0),
                       .result_stride = call.stride(0, 0),
                       .rows = std::min<int64_t>(kRows, rows - row),
                       .depth = std::min(kDepth, inner - k),
                       .accumulate = call.accumulate || k > 0};
        for (int64_t r = 0; r < block.rows; ++r) {
          for (int64_t i = 0; i < block.depth; ++i) {
            block.scales[i * kRows + r] = *call.Row<float>(1, row + r, k + i);
          }
        }
        int64_t j = 0;
        for (; block.depth == kDepth && j + kStep <= columns; j += kStep) {
          Add<true>(block, j, kStep);
        }
        for (; j < columns; j += kStep) Add<false>(block, j, std::min(kStep, columns - j));
      }
    }
    return true;
  }

 private:
  static constexpr int64_t kStep = kLanes<float>;
  static constexpr int64_t kDepth = kRows == 1 ? 8 : 6;

  struct Block {
    const Stored* right;
    int64_t right_stride;
    float* result;
    int64_t result_stride;
    int64_t rows;
    int64_t depth;
    bool accumulate;
    std::array<float, kDepth * kRows> scales = {};
  };

  template <bool kWhole>
  static HWY_INLINE void Add(const Block& block, int64_t column, int64_t count) {
    const Tag<float> d;
    Vec<float> sums[kRows];  // NOLINT(*-c-arrays)
#pragma GCC unroll 4
    for (auto& sum : sums) sum = hn::Zero(d);
    const Stored* right = block.right + column;
    for (int64_t i = 0; i < (kWhole ? kDepth : block.depth); ++i, right += block.right_stride) {
      hwy::Prefetch(right + 2 * kDepth * block.right_stride);
      const Vec<float> factor = LoadWide<kWhole>(right, count);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        sums[r] = hn::MulAdd(hn::Set(d, block.scales[i * kRows + r]), factor, sums[r]);
      }
    }
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      if (r >= block.rows) break;
      float* to = block.result + r * block.result_stride + column;
      if (block.accumulate) sums[r] = hn::Add(sums[r], LoadLanes<kWhole>(d, to, count));
      StoreLanes<kWhole>(sums[r], d, to, count);
    }
  }
};

Kernel Find(DType dtype, bool by_dots, bool one_vector) {
  if (dtype == kFloat64) return Dots<double, 1>::Run;
  return VisitStorage(dtype, [&]<typename Stored>(Stored) -> Kernel {
    if constexpr (sizeof(Stored) == 2) {
      if (!by_dots) return one_vector ? ScaledRows<Stored, 1>::Run : ScaledRows<Stored, 4>::Run;
    }
    return one_vector ? Dots<Stored, 1>::Run : Dots<Stored, 4>::Run;
  });
}

}  // namespace
}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::internal {

HWY_EXPORT(Find);

Kernel FindMatVec(const InstructionSet& set, DType dtype) {
  return HWY_DISPATCH_TABLE(Find)[DispatchIndex(set)](dtype, true, true);
}

Kernel FindDots(const InstructionSet& set, DType left) {
  return HWY_DISPATCH_TABLE(Find)[DispatchIndex(set)](left, true, false);
}

Kernel FindScaledRows(const InstructionSet& set, DType right, int64_t rows) {
  return HWY_DISPATCH_TABLE(Find)[DispatchIndex(set)](right, false, rows == 1);
}

}  // namespace pullback::internal
#endif
