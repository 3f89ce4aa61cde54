// Large products, whose factors may be transposed or stored in 16 bits. The right one is laid out a
// panel at a time, just before the register tiles read it, so weights are never copied whole.
#include <algorithm>

#include "base/round_up.h"
#include "cpu/kernels/products.h"
#include "cpu/kernels/targets.h"
#include "cpu/machine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/packed_matmul.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu/kernels/half_width-inl.h"

PULLBACK_BEFORE_PAIRS();
namespace pullback::internal::HWY_NAMESPACE {
namespace {

using V = Vec<float>;
constexpr int64_t kStep = kLanes<float>;

// A panel of this depth fills L1, and a block of the result of this width stays in L2.
constexpr int64_t kPanelWords = 128;
constexpr int64_t kBlockColumns = 4 * kPackedColumns;
// After so many rows, more of the next panel is asked for.
constexpr int64_t kRowsPerStep = 2 * kProductTileRows;

// A word is a float32, or a pair of bfloat16 that are neighbours on the inner axis.
enum class Pairing : uint8_t { kNone, kAlongLines, kAcrossLines };

// Part of a factor, as lines of adjacent elements.
struct Lines {
  const std::byte* data;
  int64_t stride;  // In bytes.
  int64_t count;
  int64_t length;
};

template <typename Stored, Pairing kPairing>
struct Packer {
  // Each line of words is padded with zeros to whole vectors.
  static void Copy(const Lines& lines, float* to, int64_t stride) {
    const Lines from = lines;
    for (int64_t line = 0; line * kLinesPerWord < from.count; ++line, to += stride) {
      int64_t word = 0;
      for (; Holds(from, line, 1, word); word += kStep) {
        hn::StoreU(Words<true>(from, line, word), Tag<float>(), to + word);
      }
      for (; word * kLengthPerWord < from.length; word += kStep) {
        hn::StoreU(Words<false>(from, line, word), Tag<float>(), to + word);
      }
    }
  }

  static void Transpose(const Lines& lines, float* to, int64_t stride) {
    const Lines from = lines;
    const int64_t words = DivideUp(from.length, kLengthPerWord);
    for (int64_t line = 0; line * kLinesPerWord < from.count; line += kStep) {
      for (int64_t word = 0; word < words; word += kStep) {
        float* const corner = to + word * stride + line;
        if (Holds(from, line, kStep, word)) {
          TransposeWhole(from, line, word, corner, stride);
        } else {
          TransposeEdge(from, line, word, corner, stride, std::min(kStep, words - word));
        }
      }
    }
  }

 private:
  static constexpr int64_t kLinesPerWord = kPairing == Pairing::kAcrossLines ? 2 : 1;
  static constexpr int64_t kLengthPerWord = kPairing == Pairing::kAlongLines ? 2 : 1;

  // Whether this many lines of words all have a whole vector from `word` on.
  static HWY_INLINE bool Holds(const Lines& from, int64_t line, int64_t lines, int64_t word) {
    return (line + lines) * kLinesPerWord <= from.count &&
           (word + kStep) * kLengthPerWord <= from.length;
  }

  template <bool kWhole>
  static HWY_INLINE V Elements(const Lines& from, int64_t line, int64_t first) {
    if (!kWhole && (line >= from.count || first >= from.length)) return hn::Zero(Tag<float>());
    return LoadWide<kWhole>(reinterpret_cast<const Stored*>(from.data + line * from.stride) + first,
                            std::min(kStep, from.length - first));
  }

  template <bool kWhole>
  static HWY_INLINE V Words(const Lines& from, int64_t line, int64_t word) {
    if constexpr (kPairing == Pairing::kAlongLines) {
      return PairNeighbours(Elements<kWhole>(from, line, 2 * word),
                            Elements<kWhole>(from, line, 2 * word + kStep));
    } else if constexpr (kPairing == Pairing::kAcrossLines) {
      return PairLanes(Elements<kWhole>(from, 2 * line, word),
                       Elements<kWhole>(from, 2 * line + 1, word));
    } else {
      return Elements<kWhole>(from, line, word);
    }
  }

  // Each round moves one bit of an element's place from its lane to its vector.
  static HWY_INLINE void TransposeWhole(const Lines& from, int64_t line, int64_t word, float* to,
                                        int64_t stride) {
    const Tag<float> d;
    V square[kStep];  // NOLINT(*-c-arrays)
#pragma GCC unroll 16
    for (int i = 0; i < kStep; ++i) square[i] = Words<true>(from, line + i, word);
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
    for (int apart = 1; apart < kStep; apart *= 2) {
#pragma GCC unroll 16
      for (int i = 0; i < kStep; ++i) {
        if ((i & apart) != 0) continue;
        const V even = hn::ConcatEven(d, square[i + apart], square[i]);
        square[i + apart] = hn::ConcatOdd(d, square[i + apart], square[i]);
        square[i] = even;
      }
    }
#endif
#pragma GCC unroll 16
    for (int i = 0; i < kStep; ++i) hn::StoreU(square[i], d, to + i * stride);
  }

  static HWY_NOINLINE void TransposeEdge(const Lines& from, int64_t line, int64_t word, float* to,
                                         int64_t stride, int64_t words) {
    HWY_ALIGN std::array<float, kStep * kStep> square;
#pragma GCC unroll 1
    for (int i = 0; i < kStep; ++i) {
      hn::Store(Words<false>(from, line + i, word), Tag<float>(), &square[i * kStep]);
    }
    HWY_ALIGN std::array<float, kStep * kStep> turned;
    Packer<float, Pairing::kNone>::Transpose(
        {reinterpret_cast<const std::byte*>(square.data()), sizeof(V), kStep, kStep}, turned.data(),
        kStep);
    for (int64_t i = 0; i < words; ++i) {
      hn::StoreU(hn::Load(Tag<float>(), &turned[i * kStep]), Tag<float>(), to + i * stride);
    }
  }
};

// A factor as it is stored. Its outer axis is the rows of a left one or the columns of a right one.
class Factor {
 public:
  // Words become adjacent on the inner axis for a left factor, and on the outer for a right one.
  Factor(const KernelCall& call, size_t array, int64_t outer_stride, int64_t inner_stride,
         bool is_left)
      : data_(static_cast<const std::byte*>(call.data[array])),
        width_(static_cast<DType>(call.layout->parameters[1]) == kFloat32 ? 4 : 2),
        outer_stride_(outer_stride * width_),
        inner_stride_(inner_stride * width_),
        along_inner_(inner_stride == 1) {
    const bool pairs = static_cast<DType>(call.layout->parameters[0]) == kBFloat16;
    const bool copies = along_inner_ == is_left;
    pack_ = VisitStorage(static_cast<DType>(call.layout->parameters[1]), [&]<typename T>(T) {
      if constexpr (kHasPairs) {
        if (pairs && along_inner_) return PackOf<Packer<T, Pairing::kAlongLines>>(copies);
        if (pairs) return PackOf<Packer<T, Pairing::kAcrossLines>>(copies);
      }
      return PackOf<Packer<T, Pairing::kNone>>(copies);
    });
  }

  Lines Part(int64_t outer, int64_t outer_count, int64_t inner, int64_t inner_count) const {
    const std::byte* first = data_ + outer * outer_stride_ + inner * inner_stride_;
    return along_inner_ ? Lines{first, outer_stride_, outer_count, inner_count}
                        : Lines{first, inner_stride_, inner_count, outer_count};
  }
  void Pack(const Lines& part, float* to, int64_t stride) const { pack_(part, to, stride); }
  int64_t width() const { return width_; }

 private:
  using PackFunction = void (*)(const Lines&, float*, int64_t);

  template <typename P>
  static PackFunction PackOf(bool copies) {
    return copies ? P::Copy : P::Transpose;
  }

  const std::byte* data_;
  int64_t width_;
  int64_t outer_stride_;
  int64_t inner_stride_;
  bool along_inner_;
  PackFunction pack_;
};

int64_t ElementsPerWord(const KernelCall& call) {
  return static_cast<DType>(call.layout->parameters[0]) == kBFloat16 ? 2 : 1;
}

bool PackLeft(const KernelCall& call) {
  const int64_t per_word = ElementsPerWord(call);
  const Factor left(call, 1, call.stride(1, 1), call.stride(1, 2), true);
  for (int64_t i = 0; i < call.extent[0]; ++i) {
    Lines lines = left.Part(0, call.extent[1], 0, call.extent[2]);
    lines.data += i * call.stride(1, 0) * left.width();
    left.Pack(lines, static_cast<float*>(call.data[0]) + i * call.stride(0, 0) / per_word,
              call.stride(0, 1) / per_word);
  }
  return true;
}

bool PackRight(const KernelCall& call) {
  const Factor right(call, 1, call.stride(1, 2), call.stride(1, 1), false);
  const int64_t columns = call.layout->parameters[2] - call.first * kPackedColumns;
  for (int64_t strip = 0; strip < call.extent[0]; ++strip) {
    const int64_t column = strip * kPackedColumns;
    right.Pack(
        right.Part(column, std::min(kPackedColumns, columns - column), 0, call.extent[1]),
        static_cast<float*>(call.data[0]) + strip * call.stride(0, 0) / ElementsPerWord(call),
        kPackedColumns);
  }
  return true;
}

// Asks for lines of memory a few at a time, so that they arrive while the tiles compute.
class Prefetcher {
 public:
  Prefetcher(const Lines& lines, int64_t width, int64_t shares)
      : lines_(lines), bytes_(lines.length * width), share_(DivideUp(lines.count, shares)) {}

  HWY_INLINE void FetchShare() {
    for (int64_t i = std::min(share_, lines_.count); i > 0; --i) {
      for (int64_t byte = 0; byte < bytes_; byte += kCacheLine) {
        __builtin_prefetch(lines_.data + byte, 0, 2);
      }
      lines_.data += lines_.stride;
      --lines_.count;
    }
  }

 private:
  Lines lines_;
  int64_t bytes_;
  int64_t share_;
};

class PackedProduct {
 public:
  explicit PackedProduct(const KernelCall& call)
      : call_(call),
        per_word_(ElementsPerWord(call)),
        is_packed_(call.layout->parameters[2] != 0),
        right_(call, 2, call.stride(2, 2), call.stride(2, 1), false),
        tiles_(per_word_ == 2 ? FindPairedMatMul({HWY_TARGET})
                              : FindMatMul({HWY_TARGET}, kFloat32)),
        layout_{.strides = {{{call.stride(0, 0), 0, 1},
                             {call.stride(1, 0) / per_word_, call.stride(1, 1), 0},
                             {0, kPackedColumns, 1}}},
                .parameters = {1}} {}

  void Run() {
    for (Place place; place.column < call_.extent[2];) {
      const Place next = After(place);
      Multiply(place, next);
      place = next;
    }
  }

 private:
  // Of a panel's first element.
  struct Place {
    int64_t column = 0;
    int64_t inner = 0;
  };

  // A block of the result stays in L2 while all the inner axis is added to it.
  Place After(const Place& place) const {
    const int64_t block = place.column / kBlockColumns * kBlockColumns;
    const int64_t end = std::min(block + kBlockColumns, call_.extent[2]);
    if (place.column + kPackedColumns < end) return {place.column + kPackedColumns, place.inner};
    const int64_t inner = place.inner + kPanelWords * per_word_;
    return inner < call_.extent[1] ? Place{block, inner} : Place{end, 0};
  }

  int64_t WidthAt(const Place& place) const {
    return std::min(kPackedColumns, call_.extent[2] - place.column);
  }
  int64_t DepthAt(const Place& place) const {
    return std::min(kPanelWords * per_word_, call_.extent[1] - place.inner);
  }
  float* PackedAt(const Place& place) const {
    return static_cast<float*>(call_.data[2]) +
           (place.column * call_.stride(2, 2) + place.inner * kPackedColumns) / per_word_;
  }
  Lines SourceAt(const Place& place) const {
    if (place.column >= call_.extent[2]) return {};
    if (!is_packed_) return right_.Part(place.column, WidthAt(place), place.inner, DepthAt(place));
    return {reinterpret_cast<const std::byte*>(PackedAt(place)), kPackedColumns * sizeof(float),
            DivideUp(DepthAt(place), per_word_), kPackedColumns * per_word_};
  }

  void Multiply(const Place& place, const Place& next) {
    if (!is_packed_) right_.Pack(SourceAt(place), panel_.data(), kPackedColumns);
    const int64_t rows = call_.extent[0];
    const int64_t steps = std::max<int64_t>(rows / kRowsPerStep, 1);
    Prefetcher prefetcher(SourceAt(next), right_.width(), steps);
    KernelCall call = {.layout = &layout_,
                       .extent = {0, DivideUp(DepthAt(place), per_word_), WidthAt(place)},
                       .data = {nullptr, nullptr, is_packed_ ? PackedAt(place) : panel_.data()},
                       .accumulate = call_.accumulate || place.inner > 0};
    float* const left =
        static_cast<float*>(call_.data[1]) + place.inner / per_word_ * call_.stride(1, 1);
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t row = step * kRowsPerStep;
      prefetcher.FetchShare();
      call.extent[0] = step + 1 < steps ? kRowsPerStep : rows - row;
      call.data[0] = call_.Row<float>(0, row, 0) + place.column;
      call.data[1] = left + row * layout_.strides[1][0];
      tiles_(call);
    }
  }

  const KernelCall& call_;
  int64_t per_word_;
  bool is_packed_;
  Factor right_;
  Kernel tiles_;
  KernelLayout layout_;
  alignas(kCacheLine) std::array<float, kPanelWords * kPackedColumns> panel_;
};

bool Multiply(const KernelCall& call) {
  PackedProduct(call).Run();
  return true;
}

PackedKernels Find() { return {PackLeft, PackRight, Multiply}; }

}  // namespace
}  // namespace pullback::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::internal {

HWY_EXPORT(Find);

PackedKernels FindPackedKernels(const InstructionSet& set) {
  return HWY_DISPATCH_TABLE(Find)[DispatchIndex(set)]();
}

}  // namespace pullback::internal
#endif
