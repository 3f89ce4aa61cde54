#include <algorithm>
#include <cmath>

#include "base/strided.h"
#include "ops/table/table.h"

namespace pullback::table {
namespace {

// The same on every spatial axis.
struct Geometry {
  int64_t stride = 1;
  int64_t before = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
};

// Calls visit(tap, position in x) for each tap of the window at `out` that lies inside x.
void ForEachTap(const Extents& window, const Extents& x_shape, I out, const Geometry& g,
                const std::function<void(Extents, Extents)>& visit) {
  Extents tap(window.size(), 0);
  do {
    Extents in = out;
    bool inside = true;
    for (size_t axis = 1; axis <= tap.size(); ++axis) {
      in[axis] = out[axis] * g.stride + tap[axis - 1] * g.dilation - g.before;
      inside = inside && in[axis] >= 0 && in[axis] < x_shape[axis];
    }
    if (inside) visit(tap, in);
  } while (internal::NextIndex(tap, window));
}

Extents WindowOf(const Array& weights) { return {weights.shape.begin(), weights.shape.end() - 2}; }

double WeightAt(const Array& weights, Extents tap, int64_t input, int64_t output) {
  tap.insert(tap.end(), {input, output});
  return weights.At(tap);
}

Formula Correlation(const Geometry& g) {
  return [g](A a, I out) {
    const int64_t inputs = a[0].shape.back() / g.groups;
    const int64_t group = out.back() / (a[1].shape.back() / g.groups);
    double sum = 0;
    ForEachTap(WindowOf(a[1]), a[0].shape, out, g, [&](const Extents& tap, Extents in) {
      for (int64_t k = 0; k < inputs; ++k) {
        in.back() = group * inputs + k;
        sum += a[0].At(in) * WeightAt(a[1], tap, k, out.back());
      }
    });
    return sum;
  };
}

// Each input element adds its weighted window to the result.
Formula Stamping(const Geometry& g, const Extents& shape) {
  return [g, shape](A a, I out) {
    const int64_t outputs = a[1].shape.back();
    double sum = 0;
    Extents in(out.size(), 0);
    do {
      if (in.back() / (a[0].shape.back() / g.groups) != out.back() / outputs) continue;
      ForEachTap(WindowOf(a[1]), shape, in, g, [&](const Extents& tap, Extents reached) {
        reached.back() = out.back();
        if (reached == out) {
          sum += a[0].At(in) * WeightAt(a[1], tap, in.back(), out.back() % outputs);
        }
      });
    } while (internal::NextIndex(in, a[0].shape));
    return sum;
  };
}

Numbers Window(const Array& x, I out, int64_t size, const Geometry& g) {
  Numbers values;
  ForEachTap(Extents(out.size() - 2, size), x.shape, out, g,
             [&](const Extents&, const Extents& in) { values.push_back(x.At(in)); });
  return values;
}

double SumOf(const Numbers& x) {
  return Total(std::ssize(x), [&](int64_t k) { return x[k]; });
}
double MeanOf(const Numbers& x) { return SumOf(x) / static_cast<double>(x.size()); }

double Standardized(double x, const Numbers& among) {
  const double mean = MeanOf(among);
  const Numbers squares =
      Collect(std::ssize(among), [&](int64_t k) { return std::pow(among[k] - mean, 2); });
  return (x - mean) / std::sqrt(MeanOf(squares) + 1e-5);
}

double Interpolated(const Array& x, I i, double place) {
  const double clamped = std::clamp(place, 0.0, 3.0);
  return Total(4, [&](int64_t k) {
    return std::max(0.0, 1 - std::abs(clamped - static_cast<double>(k))) * x(i[0], k, i[2]);
  });
}

using Bias = std::function<double(A, int64_t query, int64_t key)>;

// The weight that a query gives a key, at [batch, query, key].
Formula AttentionWeights(const Bias& bias, double scale) {
  return [=](A a, I i) {
    const auto term = [&](int64_t key) {
      return std::exp(
          scale * Total(4, [&](int64_t k) { return a[0](i[0], i[1], k) * a[1](i[0], key, k); }) +
          bias(a, i[1], key));
    };
    const double total = Total(5, term);
    return total == 0 ? 0 : term(i[2]) / total;
  };
}

Formula Attending(const Bias& bias, double scale) {
  return [weight = AttentionWeights(bias, scale)](A a, I i) {
    return Total(5,
                 [&](int64_t key) { return weight(a, {i[0], i[1], key}) * a[2](i[0], key, i[2]); });
  };
}

Rows ConvolutionRows() {
  const auto conv = [](const ConvOptions& options) {
    return [options](X x) { return Conv(x[0], x[1], options); };
  };
  const auto transposed = [](const ConvOptions& options, int64_t extra) {
    return [=](X x) { return ConvTranspose(x[0], x[1], options, {extra}); };
  };
  return {
      {"Conv_1d",
       {{{2, 9, 3}}, {{3, 3, 2}}},
       conv({.stride = {2}, .padding = {{1}, {2}}, .dilation = {2}}),
       {2, 4, 2},
       Correlation({2, 1, 2})},
      {"Conv_2d_same",
       {{{2, 4, 6, 2}}, {{3, 3, 2, 3}}},
       conv({.padding = SamePadding()}),
       {2, 4, 6, 3},
       Correlation({1, 1})},
      {"Conv_2d_same_strided",
       {{{1, 4, 6, 2}}, {{3, 3, 2, 3}}},
       conv({.stride = {2}, .padding = SamePadding()}),
       {1, 2, 3, 3},
       Correlation({2, 0})},
      {"Conv_2d_groups",
       {{{2, 4, 5, 4}}, {{2, 3, 2, 6}}},
       conv({.groups = 2}),
       {2, 3, 3, 6},
       Correlation({.groups = 2})},
      {"Conv_2d_depthwise",
       {{{2, 4, 5, 3}}, {{2, 2, 1, 6}}},
       conv({.padding = {{1}}, .groups = 3}),
       {2, 5, 6, 6},
       Correlation({.before = 1, .groups = 3})},
      {"Conv_3d",
       {{{1, 3, 4, 5, 2}}, {{2, 2, 2, 2, 2}}},
       conv({.stride = {2}}),
       {1, 1, 2, 2, 2},
       Correlation({2})},
      {"ConvTranspose_1d",
       {{{2, 4, 3}}, {{3, 3, 2}}},
       transposed({.stride = {3}, .padding = {{1}}, .dilation = {2}}, 2),
       {2, 14, 2},
       Stamping({3, 1, 2}, {2, 14, 2})},
      {"ConvTranspose_2d_same_groups",
       {{{1, 2, 3, 4}}, {{4, 4, 4, 3}}},
       transposed({.stride = {2}, .padding = SamePadding(), .groups = 2}, 0),
       {1, 4, 6, 6},
       Stamping({2, 1, 1, 2}, {1, 4, 6, 6})},
      {"ConvTranspose_3d",
       {{{1, 2, 3, 2, 2}}, {{2, 1, 3, 2, 2}}},
       transposed({}, 0),
       {1, 3, 3, 4, 2},
       Stamping({}, {1, 3, 3, 4, 2})},
  };
}

Rows PoolingRows() {
  const Draw image = {{2, 5, 7, 3}};
  const Draw line = {{2, 4, 3}};
  const PoolOptions padded = {.window = {3}, .stride = {2}, .padding = {{1}}};
  PoolOptions uncounted = padded;
  uncounted.count_padding = false;
  const auto whole = [](A a, I i) {
    return Collect(35, [&](int64_t k) { return a[0](i[0], k / 7, k % 7, i[1]); });
  };
  return {
      Binary(
          "FirstMaximum", [](Operand x, Operand y) { return Apply("FirstMaximum", {x, y}); }, fmax),
      {"MaxPool_ragged",
       {image},
       [](X x) { return MaxPool(x[0]); },
       {2, 2, 3, 3},
       [](A a, I i) { return std::ranges::max(Window(a[0], i, 2, {2})); }},
      {"MaxPool_padded",
       {image},
       [=](X x) { return MaxPool(x[0], padded); },
       {2, 3, 4, 3},
       [](A a, I i) { return std::ranges::max(Window(a[0], i, 3, {2, 1})); }},
      {"MaxPool_long_dilated",
       {{{1, 21, 2}}},
       [](X x) { return MaxPool(x[0], {.window = {10}, .stride = {1}, .dilation = {2}}); },
       {1, 3, 2},
       [](A a, I i) { return std::ranges::max(Window(a[0], i, 10, {1, 0, 2})); }},
      {"AveragePool",
       {image},
       [=](X x) { return AveragePool(x[0], padded); },
       {2, 3, 4, 3},
       [](A a, I i) { return SumOf(Window(a[0], i, 3, {2, 1})) / 9; }},
      {"AveragePool_without_padding",
       {image},
       [=](X x) { return AveragePool(x[0], uncounted); },
       {2, 3, 4, 3},
       [](A a, I i) { return MeanOf(Window(a[0], i, 3, {2, 1})); }},
      {"GlobalMaxPool",
       {image},
       [](X x) { return GlobalMaxPool(x[0]); },
       {2, 3},
       [=](A a, I i) { return std::ranges::max(whole(a, i)); }},
      {"GlobalAveragePool",
       {image},
       [](X x) { return GlobalAveragePool(x[0]); },
       {2, 3},
       [=](A a, I i) { return MeanOf(whole(a, i)); }},
      {"ResizeNearest",
       {image},
       [](X x) { return ResizeNearest(x[0], {8, 3}); },
       {2, 8, 3, 3},
       [](A a, I i) { return a[0](i[0], i[1] * 5 / 8, i[2] * 7 / 3, i[3]); }},
      {"ResizeLinear",
       {line},
       [](X x) { return ResizeLinear(x[0], {10}); },
       {2, 10, 3},
       [](A a, I i) { return Interpolated(a[0], i, 0.4 * static_cast<double>(i[1]) - 0.3); }},
      {"ResizeLinear_corners",
       {line},
       [](X x) { return ResizeLinear(x[0], {7}, {.align_corners = true}); },
       {2, 7, 3},
       [](A a, I i) { return Interpolated(a[0], i, 0.5 * static_cast<double>(i[1])); }},
  };
}

Rows NormalizationRows() {
  const Draw x = {{2, 3, 4}};
  const Draw channels = {{4}};
  const auto row = [](A a, I i) {
    return Collect(4, [&](int64_t k) { return a[0](i[0], i[1], k); });
  };
  const auto affine = [](A a, I i, const Numbers& among) {
    return Standardized(a[0].At(i), among) * a[1].At(i) + a[2].At(i);
  };
  return {
      {"Standardize",
       {x},
       [](X v) { return Standardize(v[0], {.axes = {0, 2}}); },
       {2, 3, 4},
       [](A a, I i) {
         return Standardized(a[0].At(i),
                             Collect(8, [&](int64_t k) { return a[0](k / 4, i[1], k % 4); }));
       }},
      {"LayerNorm",
       {x, channels, channels},
       [](X v) { return LayerNorm(v[0], v[1], v[2]); },
       {2, 3, 4},
       [=](A a, I i) { return affine(a, i, row(a, i)); }},
      {"RmsNorm",
       {x, channels},
       [](X v) { return RmsNorm(v[0], v[1]); },
       {2, 3, 4},
       [=](A a, I i) {
         return a[0].At(i) * a[1].At(i) /
                std::sqrt(Total(4, [&](int64_t k) { return std::pow(row(a, i)[k], 2); }) / 4 +
                          1e-5);
       }},
      {"GroupNorm",
       {x, channels, channels},
       [](X v) { return GroupNorm(v[0], v[1], v[2], 2); },
       {2, 3, 4},
       [=](A a, I i) {
         return affine(
             a, i, Collect(6, [&](int64_t k) { return a[0](i[0], k / 2, i[2] / 2 * 2 + k % 2); }));
       }},
      {"BatchNorm",
       {x, channels, channels, channels, Positive({4})},
       [](X v) { return BatchNorm(v[0], v[1], v[2], v[3], v[4]); },
       {2, 3, 4},
       [=](A a, I i) {
         return affine(a, i, Collect(6, [&](int64_t k) { return a[0](k / 3, k % 3, i[2]); }));
       }},
      {"BatchNorm_inference",
       {x, channels, channels, channels, Positive({4})},
       [](X v) { return Leaf(v, "BatchNorm", {{"inference", true}}, v); },
       {2, 3, 4},
       [](A a, I i) {
         return (a[0].At(i) - a[3].At(i)) / std::sqrt(a[4].At(i) + 1e-5) * a[1].At(i) + a[2].At(i);
       }},
  };
}

Rows AttentionRows() {
  const Draw queries = {{2, 3, 4}, -1, 1};
  const Draw keys = {{2, 5, 4}, -1, 1};
  const Draw values = {{2, 5, 6}};
  return {
      {"Embedding",
       {{{5, 3}}, Integers({2, 4}, 0, 5)},
       [](X x) { return Embedding(x[0], x[1]); },
       {2, 4, 3},
       [](A a, I i) { return a[0](a[1](i[0], i[1]), i[2]); }},
      {"Attention_causal",
       {queries, keys, values},
       [](X x) { return Attention(x[0], x[1], x[2], {.causal = true}); },
       {2, 3, 6},
       Attending([](A, int64_t query, int64_t key) { return key <= query ? 0 : -kInf; }, 0.5)},
      {"Attention_masked",
       {queries, keys, values, Bools({3, 5})},
       [](X x) { return Attention(x[0], x[1], x[2], {.mask = x[3], .scale = 2}); },
       {2, 3, 6},
       Attending([](A a, int64_t query, int64_t key) { return std::log(a[3](query, key)); }, 2)},
      {"Attention_biased",
       {queries, keys, values, {{5}}},
       [](X x) { return Attention(x[0], x[1], x[2], {.mask = x[3]}); },
       {2, 3, 6},
       Attending([](A a, int64_t, int64_t key) { return a[3](key); }, 0.5)},
      {"AttentionGrad",
       {queries, keys, values, {{2, 3, 6}}},
       [](X x) { return Apply("AttentionGrad", 3, {x[0], x[1], x[2], x[3]})[2]; },
       {2, 5, 6},
       [weight = AttentionWeights([](A, int64_t, int64_t) { return 0; }, 0.5)](A a, I i) {
         return Total(3,
                      [&](int64_t q) { return weight(a, {i[0], q, i[1]}) * a[3](i[0], q, i[2]); });
       }},
  };
}

}  // namespace

Rows NetworkRows() {
  return Concatenated({ConvolutionRows, PoolingRows, NormalizationRows, AttentionRows});
}

}  // namespace pullback::table
