#include "model.h"

#include <cmath>
#include <numbers>

namespace pullback::bench {

const Tensor& Arrays::Get(const std::string& name, DType dtype, const Extents& shape,
                          const std::function<double(double)>& draw) {
  const auto [entry, is_new] = tensors_.try_emplace(name);
  if (is_new) {
    entry->second = Tensor(dtype, shape);
    std::normal_distribution<double> normal;
    const auto fill = [&]<typename T>(std::span<T> elements) {
      for (T& element : elements) element = static_cast<T>(draw(normal(random_)));
    };
    fill(entry->second.values<float>());
    fill(entry->second.values<double>());
    fill(entry->second.values<int64_t>());
  }
  return entry->second;
}

Value Model::AddInput(const std::string& name, const Tensor& data) {
  if (options_.resident_data) return graph.Variable(name, data);
  const Value input =
      graph.Input(name, data.dtype(), Shape(data.shape().begin(), data.shape().end()));
  feeds.emplace_back(input, data);
  return input;
}

Value Model::Input(const std::string& name, const Extents& shape,
                   const std::function<double(double)>& draw) {
  return AddInput(name, arrays_.Get(name, dtype_, shape, draw));
}

Value Model::Indices(const std::string& name, const Extents& shape, int64_t count) {
  return AddInput(name, arrays_.Get(name, kInt64, shape, [count](double z) {
    return static_cast<double>(count) * std::erfc(z / std::numbers::sqrt2) / 2;
  }));
}

Value Model::Parameter(const std::string& name, const Extents& shape, double stddev, double mean) {
  return parameters[name] = graph.Parameter(
             name, arrays_.Get(name, dtype_, shape, [=](double z) { return mean + stddev * z; }));
}

Value Model::Dense(const std::string& name, Value x, int64_t width) {
  const int64_t fan_in = x.dim(-1).size();
  return MatMul(x, Parameter(name + "_w", {fan_in, width}, 1 / std::sqrt(fan_in))) +
         Parameter(name + "_b", {width}, 0);
}

Value Model::LayerNorm(const std::string& name, Value x) {
  const Extents channels = {x.dim(-1).size()};
  return pullback::LayerNorm(x, Parameter(name + "_g", channels, 0, 1),
                             Parameter(name + "_b", channels, 0));
}

Value Model::BatchNorm(const std::string& name, Value x) {
  normalizes_batches = true;
  const Extents channels = {x.dim(-1).size()};
  return pullback::BatchNorm(x, Parameter(name + "_g", channels, 0, 1),
                             Parameter(name + "_b", channels, 0),
                             graph.Variable(name + "_mean", {x.dim(-1)}, Zeros(), dtype_),
                             graph.Variable(name + "_variance", {x.dim(-1)}, Ones(), dtype_));
}

}  // namespace pullback::bench
