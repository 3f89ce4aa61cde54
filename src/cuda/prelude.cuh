// The device code of each primitive, which every generated kernel follows. NVRTC has no standard
// library, and treats all of this as code for the device. graph/scalar_math.h is its counterpart.

using float32 = float;
using float64 = double;
using int8 = signed char;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint32 = unsigned;
using uint64 = unsigned long long;
struct float16 {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};

template <typename T, typename Bits>
T FromBits(Bits bits) {
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
constexpr bool kIsFloat = false;
template <>
constexpr bool kIsFloat<float32> = true;
template <>
constexpr bool kIsFloat<float64> = true;

// Integer arithmetic is done unsigned, where overflow wraps.
template <typename T>
T Wrapping(T x) {
  return x;
}
uint32 Wrapping(int32 x) { return x; }
uint64 Wrapping(int64 x) { return x; }

#define UNARY(Name, name)                        \
  float32 Name(float32 x) { return name##f(x); } \
  float64 Name(float64 x) { return name(x); }
#define BINARY(Name, name)                                     \
  float32 Name(float32 x, float32 y) { return name##f(x, y); } \
  float64 Name(float64 x, float64 y) { return name(x, y); }

// clang-format off
UNARY(Abs, fabs) UNARY(Floor, floor) UNARY(Ceil, ceil) UNARY(Trunc, trunc) UNARY(RoundEven, rint)
UNARY(Sqrt, sqrt) UNARY(Exp, exp) UNARY(Expm1, expm1) UNARY(Log, log) UNARY(Log1p, log1p)
UNARY(Sin, sin) UNARY(Cos, cos) UNARY(Tan, tan) UNARY(Asin, asin) UNARY(Acos, acos)
UNARY(Atan, atan) UNARY(Sinh, sinh) UNARY(Cosh, cosh) UNARY(Tanh, tanh) UNARY(Asinh, asinh)
UNARY(Acosh, acosh) UNARY(Atanh, atanh) UNARY(Erf, erf) UNARY(Erfc, erfc) UNARY(Lgamma, lgamma)
BINARY(Rem, fmod) BINARY(Pow, pow) BINARY(Atan2, atan2)

template <typename T> T Neg(T x) { return -Wrapping(x); }
template <typename T> T Abs(T x) { return x < 0 ? Neg(x) : x; }
template <typename T> T Add(T x, T y) { return Wrapping(x) + Wrapping(y); }
template <typename T> T Sub(T x, T y) { return Wrapping(x) - Wrapping(y); }
template <typename T> T Mul(T x, T y) { return Wrapping(x) * Wrapping(y); }
template <typename T> T MulOrZero(T x, T y) { return x == 0 || y == 0 ? 0 : Mul(x, y); }
template <typename T> T Rem(T x, T y) { return y == 0 || y == -1 ? 0 : x % y; }
template <typename T> T Maximum(T x, T y) { return x > y || x != x ? x : y; }
template <typename T> T Minimum(T x, T y) { return x < y || x != x ? x : y; }
template <typename T> bool Less(T x, T y) { return x < y; }
template <typename T> bool LessEqual(T x, T y) { return x <= y; }
template <typename T> bool Equal(T x, T y) { return x == y; }
template <typename T> bool NotEqual(T x, T y) { return x != y; }
template <typename T> T Where(bool condition, T x, T y) { return condition ? x : y; }
template <typename T> T Check(T x, bool) { return x; }
template <typename T> T Barrier(T x, T) { return x; }

// A kernel notes a refusal and goes on, so each function also gives some harmless result then.
template <typename T> bool CheckRefuses(T, bool condition) { return !condition; }
template <typename T> bool DivRefuses(T, T y) { return y == 0; }
template <typename T> bool RemRefuses(T, T y) { return y == 0; }
bool IndexRefuses(int64 i, int64 count) { return i < -count || i >= count; }
int64 Index(int64 i, int64 count) { return IndexRefuses(i, count) ? 0 : i < 0 ? i + count : i; }
// clang-format on

template <typename T>
T Div(T x, T y) {
  if (!kIsFloat<T> && (y == 0 || y == -1)) return Neg(x);
  return x / y;
}

template <typename T>
T Pow(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  T power = 1;
  for (auto bits = Wrapping(exponent); bits != 0; bits /= 2, base = Mul(base, base)) {
    if (bits % 2 != 0) power = Mul(power, base);
  }
  return power;
}

template <typename T>
T Sigmoid(T x) {
  const T small = Exp(-Abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

// A conversion to an integer saturates, and NaN becomes 0.
template <typename To>
struct Conversion {
  template <typename From>
  static To Of(From x) {
    if constexpr (kIsFloat<To>) {
      return To(x);
    } else {
      constexpr bool kSigned = To(-1) != 255;
      constexpr int64 kMost = ~0ull >> (64 - 8 * sizeof(To) + kSigned);
      constexpr int64 kLeast = kSigned ? -kMost - 1 : 0;
      if (x != x) return 0;
      return To(x >= kMost ? kMost : x <= kLeast ? kLeast : int64(x));
    }
  }
};

template <>
struct Conversion<bool> {
  static bool Of(float64 x) { return x != 0; }
};

// A float32 that rounds to 16 bits as x does. base/convert.cc says how.
int64 RoundToOdd(int64 bits, int dropped) {
  const int64 last = 1ll << dropped;
  return (bits & -last) | ((bits & (last - 1)) != 0 ? last : 0);
}
float32 BeforeHalving(float32 x) { return x; }
float32 BeforeHalving(float64 x) { return FromBits<float64>(RoundToOdd(FromBits<int64>(x), 40)); }
template <typename Integer>
float32 BeforeHalving(Integer x) {
  return BeforeHalving(Abs(float64(x)) < 0x1p53 ? float64(x) : float64(RoundToOdd(x, 11)));
}

// Both round to nearest, with ties to even.
template <>
struct Conversion<bfloat16> {
  template <typename From>
  static bfloat16 Of(From wide) {
    const float32 x = BeforeHalving(wide);
    const uint32 bits = FromBits<uint32>(x);
    return FromBits<bfloat16>(x != x ? bits >> 16 | 0x40
                                     : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  }
};

template <>
struct Conversion<float16> {
  template <typename From>
  static float16 Of(From wide) {
    const float32 x = BeforeHalving(wide);
    const uint32 bits = FromBits<uint32>(Abs(x));
    uint32 half = (bits - ((127 - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
    if (Abs(x) < 0x1p-14f) half = uint32(RoundEven(Abs(x) * 0x1p24f));
    if (Abs(x) >= 65536) half = 0x7C00;
    return FromBits<float16>((x != x ? 0x7E00 : half) | (FromBits<uint32>(x) >> 16 & 0x8000));
  }
};

template <typename T>
T Widened(T x) {
  return x;
}
float32 Widened(bfloat16 x) { return FromBits<float32>(uint32(x.bits) << 16); }
float32 Widened(float16 x) {
  const uint32 bits = uint32(x.bits & 0x8000) << 16 | uint32(x.bits & 0x7FFF) << 13;
  return (x.bits & 0x7C00) == 0x7C00 ? FromBits<float32>(bits | 0x7F800000)
                                     : FromBits<float32>(bits) * 0x1p112f;
}

template <typename To, typename From>
To Cast(From x) {
  return Conversion<To>::Of(Widened(x));
}

// The generator of base/philox.h.
struct Words {
  uint32 a, b, c, d;
};

Words Philox(uint64 counter, uint32 third, uint64 key) {
  Words w = {uint32(counter), uint32(counter >> 32), third, 0};
  for (uint32 round = 0; round < 10; ++round) {
    const uint64 first = 0xD2511F53ull * w.a;
    const uint64 second = 0xCD9E8D57ull * w.c;
    w = {uint32(second >> 32) ^ w.b ^ (uint32(key) + round * 0x9E3779B9), uint32(second),
         uint32(first >> 32) ^ w.d ^ (uint32(key >> 32) + round * 0xBB67AE85), uint32(first)};
  }
  return w;
}

int64 FoldKey(int64 key, int64 data) {
  const Words w = Philox(data, 1, key);
  return uint64(w.b) << 32 | w.a;
}

float32 UniformDraws(int64 key, uint64 index) {
  const Words w = Philox(index / 64 * 16 + index / 2 % 16, 0, key);
  const bool odd = index % 2 != 0;
  return float32((index % 64 < 32 ? (odd ? w.b : w.a) : (odd ? w.d : w.c)) >> 8) * 0x1p-24f;
}

// The key inside a loop. A `fold` of 0 only advances it.
int64 LoopKey(int64 outer, int64 advance, int64 fold) {
  return fold == 0 ? Add(outer, advance) : FoldKey(Add(outer, advance), fold);
}

template <typename T>
T* BlockMemory() {
  __shared__ T memory[kBlockThreads];
  return memory;
}

// Combines the values of a row's lanes, which are `spacing` threads apart, in a fixed order.
template <typename T, T (*kCombine)(T, T)>
T AcrossLanes(T value, uint32 lane, uint32 lanes, uint32 spacing) {
  if (lanes == 1) return value;
  T* first = BlockMemory<T>() + (threadIdx.x - lane * spacing);
  first[lane * spacing] = value;
  __syncthreads();
  for (uint32 half = lanes / 2; half > 0; half /= 2) {
    if (lane < half) {
      first[lane * spacing] = kCombine(first[lane * spacing], first[(lane + half) * spacing]);
    }
    __syncthreads();
  }
  value = *first;
  __syncthreads();
  return value;
}

// Element p of [outer, length, inner], from windows [outer, count, size, inner].
template <typename T>
T OverlapSum(uint64 p, const T* windows, int64 count, int64 size, int64 step, int64 dilation,
             int64 length, int64 inner) {
  const int64 place = p / inner % length;
  windows += p / (length * inner) * count * size * inner + p % inner;
  T sum = 0;
  for (int64 tap = 0; tap < size && tap * dilation <= place; ++tap) {
    const int64 start = place - tap * dilation;
    if (start % step == 0 && start / step < count) {
      sum = Add(sum, windows[(start / step * size + tap) * inner]);
    }
  }
  return sum;
}

// The first number in [low, high) for which `holds` does, or `high`. It holds from there on.
template <typename Test>
int64 FirstWhere(int64 low, int64 high, Test holds) {
  while (low < high) {
    const int64 middle = (low + high) / 2;
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// Each row of `order` lists positions in that row of `keys`, in sorted runs. This is element p once
// each pair of runs is merged. It is stable, and NaN is largest.
template <typename T>
int64 Merged(uint64 p, const T* keys, const int64* order, int64 length, int64 run,
             bool descending) {
  const int64 column = p % length;
  const int64 rank = column % (2 * run);
  const int64 left_size = Minimum(run, length - (column - rank));
  const int64 right_size = Minimum(run, length - (column - rank) - left_size);
  const int64* left = order + (p - rank);
  const int64* right = left + left_size;
  keys += p - column;
  const auto right_goes_first = [&](int64 taken, int64 other) {
    const T x = keys[descending ? left[taken] : right[other]];
    const T y = keys[descending ? right[other] : left[taken]];
    return x < y || (x == x && y != y);
  };
  const int64 taken = FirstWhere(Maximum(0ll, rank - right_size), Minimum(rank, left_size),
                                 [&](int64 n) { return right_goes_first(n, rank - n - 1); });
  const int64 other = rank - taken;
  return taken == left_size || (other < right_size && right_goes_first(taken, other)) ? right[other]
                                                                                      : left[taken];
}

// Doubles keep a long float32 sum accurate.
template <typename T>
auto Accumulator(T x) {
  return Wrapping(x);
}
float64 Accumulator(float32 x) { return x; }

// Element p of [batch, count, width], from updates [batch, picks, width]. `order` sorts the
// indices.
template <typename T>
T PickedSum(uint64 p, const T* updates, const int64* indices, const int64* order, int64 picks,
            int64 count, int64 width) {
  const int64 index = p / width % count;
  const int64 first = p / (count * width) * picks;
  const auto index_at = [&](int64 rank) { return indices[first + order[first + rank]]; };
  auto sum = Accumulator(T());
  for (int64 rank = FirstWhere(0, picks, [&](int64 r) { return index_at(r) >= index; });
       rank < picks && index_at(rank) == index; ++rank) {
    sum += updates[(first + order[first + rank]) * width + p % width];
  }
  return sum;
}
