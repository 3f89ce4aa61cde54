#include "codegen/c/library.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/error.h"
#include "base/philox.h"
#include "codegen/c/text.h"

namespace pullback::internal::codegen::c99 {
namespace {

using enum Primitive;

const char* InMathH(Primitive primitive) {
  switch (primitive) {
    case kAbs: return "fabs";
    case kFloor: return "floor";
    case kCeil: return "ceil";
    case kTrunc: return "trunc";
    case kRoundEven: return "rint";
    case kSqrt: return "sqrt";
    case kExp: return "exp";
    case kExpm1: return "expm1";
    case kLog: return "log";
    case kLog1p: return "log1p";
    case kSin: return "sin";
    case kCos: return "cos";
    case kTan: return "tan";
    case kAsin: return "asin";
    case kAcos: return "acos";
    case kAtan: return "atan";
    case kSinh: return "sinh";
    case kCosh: return "cosh";
    case kTanh: return "tanh";
    case kAsinh: return "asinh";
    case kAcosh: return "acosh";
    case kAtanh: return "atanh";
    case kErf: return "erf";
    case kErfc: return "erfc";
    case kLgamma: return "lgamma";
    case kRem: return "fmod";
    case kPow: return "pow";
    case kAtan2: return "atan2";
    default: return nullptr;
  }
}

constexpr std::string_view kSigmoidText = R"(static $T $name($T x) {
  const $T small = exp$f(-fabs$f(x));
  return (x < 0 ? small : 1) / (1 + small);
})";

constexpr std::string_view kWrapping =
    "static $T $name($T a, $T b) { return ($T)(($U)a $operator ($U)b); }";

// A division may be moved out of a loop, and so ahead of the check of its divisor.
constexpr std::string_view kDivText = R"(static $T $name($T a, $T b) {
  return b == 0 ? 0 : b == -1 ? ($T)(0 - ($U)a) : a / b;
})";
constexpr std::string_view kRemText =
    "static $T $name($T a, $T b) { return b == 0 || b == -1 ? 0 : a % b; }";

constexpr std::string_view kPowText = R"(static $T $name($T base, $T exponent) {
  $U power = 1, square = ($U)base;
  if (exponent < 0 && base != 1 && base != -1) return 0;
  for ($U bits = ($U)exponent; bits != 0; bits /= 2, square *= square) {
    if (bits % 2 != 0) power *= square;
  }
  return ($T)power;
})";

constexpr std::string_view kSaturatingText = R"(static $T $name($From x) {
  return $nanx >= ($From)$max ? $max : x <= ($From)$min ? $min : ($T)x;
})";

std::string PhiloxText() {
  return absl::StrFormat(R"(/* Philox4x32-%1$d. */
static void $name(uint32_t words[4], uint64_t counter, uint32_t kind, uint64_t key) {
  uint32_t key0 = (uint32_t)key, key1 = (uint32_t)(key >> 32);
  words[0] = (uint32_t)counter;
  words[1] = (uint32_t)(counter >> 32);
  words[2] = kind;
  words[3] = 0;
  for (int i = 0; i < %1$d; ++i) {
    const uint64_t first = (uint64_t)words[0] * 0x%2$Xu;
    const uint64_t second = (uint64_t)words[2] * 0x%3$Xu;
    words[0] = (uint32_t)(second >> 32) ^ words[1] ^ key0;
    words[1] = (uint32_t)second;
    words[2] = (uint32_t)(first >> 32) ^ words[3] ^ key1;
    words[3] = (uint32_t)first;
    key0 += 0x%4$Xu;
    key1 += 0x%5$Xu;
  }
})",
                         kPhiloxRounds, kPhiloxMultipliers[0], kPhiloxMultipliers[1],
                         kPhiloxKeySteps[0], kPhiloxKeySteps[1]);
}

constexpr std::string_view kFoldKeyText = R"(static int64_t $name(int64_t key, int64_t data) {
  uint32_t words[4];
  philox(words, (uint64_t)data, 1, (uint64_t)key);
  return (int64_t)((uint64_t)words[1] << 32 | words[0]);
})";

// Fixed subscripts let the words stay in registers.
std::string DrawText() {
  return absl::StrFormat(R"(static float $name(int64_t key, int64_t element) {
  const uint32_t at = (uint32_t)element %% %1$d, pair = at / 2;
  uint32_t words[4];
  philox(words, (uint64_t)element / %1$d * %2$d + pair %% %2$d, 0, (uint64_t)key);
  const uint32_t even = pair < %2$d ? words[0] : words[2], odd = pair < %2$d ? words[1] : words[3];
  return (float)((at %% 2 == 0 ? even : odd) >> %3$d) / %4$d.0f;
})",
                         kDrawBlock, kCountersPerDrawBlock, 32 - kUniformBits, 1 << kUniformBits);
}

}  // namespace

std::string Library::For(Primitive primitive, DType dtype) {
  if (IsFloat(dtype) && InMathH(primitive) != nullptr) {
    return Text(InMathH(primitive), dtype == kFloat32 ? "f" : "");
  }
  const auto define = [&](const char* name, std::string_view definition, const char* sign = "") {
    return Define(Text(name, "_", dtype), dtype,
                  absl::StrReplaceAll(std::string(definition), {{"$operator", sign}}));
  };
  switch (primitive) {
    case kSigmoid: return define("sigmoid", kSigmoidText);
    case kAdd: return define("add", kWrapping, "+");
    case kSub: return define("subtract", kWrapping, "-");
    case kMul: return define("multiply", kWrapping, "*");
    case kDiv: return define("divide", kDivText);
    case kRem: return define("remainder", kRemText);
    case kPow: return define("power", kPowText);
    case kFoldKey:
      Define("philox", dtype, PhiloxText());
      return Define("fold_key", dtype, kFoldKeyText);
    default: Fail("C has no function for a primitive of ", dtype);
  }
}

std::string Library::Saturating(DType from, DType to) {
  const std::string limit = absl::AsciiStrToUpper(Text(to));
  if (!IsFloat(from)) from = kInt64;
  return Define(Text(to, "_of_", from), to,
                absl::StrReplaceAll(std::string(kSaturatingText),
                                    {{"$From", Text(TypeName(from))},
                                     {"$nan", IsFloat(from) ? "x != x ? 0 : " : ""},
                                     {"$max", limit + "_MAX"},
                                     {"$min", to == kUint8 ? "0" : limit + "_MIN"}}));
}

std::string Library::Draw() {
  Define("philox", kInt64, PhiloxText());
  return Define("uniform_draw", kFloat32, DrawText());
}

std::string Library::Define(std::string name, DType dtype, std::string_view definition) {
  if (std::ranges::count(names_, name) > 0) return name;
  definitions_.push_back(
      absl::StrReplaceAll(std::string(definition), {{"$name", name},
                                                    {"$T", Text(TypeName(dtype))},
                                                    {"$U", Text("u", TypeName(dtype))},
                                                    {"$f", dtype == kFloat32 ? "f" : ""}}));
  return names_.emplace_back(std::move(name));
}

}  // namespace pullback::internal::codegen::c99
