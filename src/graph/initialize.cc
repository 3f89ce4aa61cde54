#include "graph/initialize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/convert.h"
#include "base/philox.h"

namespace pullback::internal {
namespace {

using Kind = Initializer::Kind;

// Rewrites a fan-scaled initializer as a plain uniform or normal one.
Initializer ScaleToFans(const Initializer& initializer, const Extents& shape) {
  const auto size = static_cast<double>(ElementCount(shape));
  const size_t rank = shape.size();
  const double fan_in = rank < 2 ? size : size / static_cast<double>(shape[rank - 1]);
  const double fan_out = rank < 2 ? size : size / static_cast<double>(shape[rank - 2]);
  const double glorot_limit = std::sqrt(6 / (fan_in + fan_out));
  switch (initializer.kind) {
    case Kind::kGlorotUniform: return Uniform(-glorot_limit, glorot_limit);
    case Kind::kHeNormal: return Normal(0, std::sqrt(2 / fan_in));
    case Kind::kLecunNormal: return Normal(0, std::sqrt(1 / fan_in));
    default: return initializer;
  }
}

std::array<double, 4> DrawFour(Kind kind, uint64_t key, uint64_t counter) {
  std::array<double, 4> draws{};
  if (kind == Kind::kFill) return draws;
  std::ranges::transform(Philox({LowWord(counter), HighWord(counter), 0, 0}, key), draws.begin(),
                         [](uint32_t word) { return word * 0x1p-32; });
  if (kind == Kind::kUniform) return draws;
  for (const int i : {0, 2}) {  // Box-Muller.
    const double radius = std::sqrt(-2 * std::log(1 - draws[i]));
    const auto angle = static_cast<float>(2 * std::numbers::pi * draws[i + 1]);
    draws[i] = radius * std::cos(angle);
    draws[i + 1] = radius * std::sin(angle);
  }
  return draws;
}

}  // namespace

Tensor Initialize(const Initializer& initializer, DType dtype, const Extents& shape, uint64_t seed,
                  std::string_view name) {
  Tensor tensor(dtype, shape);
  const auto [kind, offset, scale] = ScaleToFans(initializer, shape);
  if (kind == Kind::kFill && offset == 0) return tensor;
  uint64_t key = FoldKey(seed, ~uint64_t{0});
  for (const char c : name) key = FoldKey(key, static_cast<unsigned char>(c));
  const Converter convert = FindConverter(kFloat64, dtype);
  const int64_t size = tensor.size();
  const int64_t width = SizeOf(dtype);
  for (int64_t first = 0; first < size; first += 4) {
    std::array<double, 4> values = DrawFour(kind, key, first / 4);
    for (double& value : values) value = offset + scale * value;
    convert(values.data(), static_cast<std::byte*>(tensor.data()) + first * width,
            std::min<int64_t>(4, size - first));
  }
  return tensor;
}

}  // namespace pullback::internal
