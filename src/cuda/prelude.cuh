// What the C of codegen/c needs to be a GPU's code. NVRTC has no standard library, and treats all
// of this as code for the device.

using int8_t = signed char;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;

template <typename T, typename Bits>
T FromBits(Bits bits) {
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

#define INT8_MAX 0x7F
#define INT32_MAX 0x7FFFFFFF
#define INT64_MAX 0x7FFFFFFFFFFFFFFF
#define UINT8_MAX 0xFF
#define INT8_MIN (-INT8_MAX - 1)
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MIN (-INT64_MAX - 1)
#define INFINITY FromBits<float>(0x7F800000)
#define NAN FromBits<float>(0x7FC00000)

// C has no 16-bit floats, so code holds their bits in an int32_t.
float OfBFloat16(uint32_t bits) { return FromBits<float>(bits << 16); }
float OfFloat16(uint32_t half) {
  const uint32_t bits = (half & 0x8000) << 16 | (half & 0x7FFF) << 13;
  return (half & 0x7C00) == 0x7C00 ? FromBits<float>(bits | 0x7F800000)
                                   : FromBits<float>(bits) * 0x1p112f;
}

// A float that rounds to 16 bits as x does. base/convert.cc says how.
int64_t RoundToOdd(int64_t bits, int dropped) {
  const int64_t last = int64_t{1} << dropped;
  return (bits & -last) | ((bits & (last - 1)) != 0 ? last : 0);
}
float BeforeHalving(float x) { return x; }
float BeforeHalving(double x) { return FromBits<double>(RoundToOdd(FromBits<int64_t>(x), 40)); }
template <typename Integer>
float BeforeHalving(Integer x) {
  return BeforeHalving(fabs(double(x)) < 0x1p53 ? double(x) : double(RoundToOdd(x, 11)));
}

// Both round to nearest, with ties to even.
int32_t ToBFloat16(float x) {
  const uint32_t bits = FromBits<uint32_t>(x);
  return x != x ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
int32_t ToFloat16(float x) {
  const float size = fabsf(x);
  const uint32_t bits = FromBits<uint32_t>(size);
  uint32_t half = (bits - ((127 - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
  if (size < 0x1p-14f) half = uint32_t(rintf(size * 0x1p24f));
  if (size >= 65536) half = 0x7C00;
  return (x != x ? 0x7E00 : half) | (FromBits<uint32_t>(x) >> 16 & 0x8000);
}
