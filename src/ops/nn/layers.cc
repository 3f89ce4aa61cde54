#include "pullback/layers.h"

#include <cmath>

#include "graph/stateful.h"
#include "ops/rules.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/slice.h"

namespace pullback::layers {
namespace {

using internal::Builder;
using internal::Require;

// A layer that is being built.
struct Layer {
  Value Parameter(const char* name, const Shape& shape, const Initializer& initializer,
                  const char* op = "Parameter") const {
    return AddStateful(*x.builder(), op, x.builder()->Scoped(name), {dtype, shape}, initializer);
  }
  Value Scale() const { return Parameter("scale", {x.dim(-1)}, Ones()); }
  Value Shift() const { return Parameter("shift", {x.dim(-1)}, Zeros()); }
  Value Biased(Value y, const WeightOptions& options) const {
    return options.bias ? y + Parameter("bias", {y.dim(-1)}, Zeros()) : y;
  }

  Value x;
  DType dtype;
};

Values BuildAll(const char* op, std::string_view name, const Operand& x, size_t count,
                const std::function<Values(Layer)>& body) {
  return Build(x.value().builder(), {op, x.where(), name}, count, [&](Builder& builder) {
    builder.RequireOwn(x.value());
    const NameScope scope(builder, name);
    return body({x.value(), x.value().dtype()});
  });
}

Value BuildOne(const char* op, std::string_view name, const Operand& x,
               const std::function<Value(Layer)>& body) {
  return BuildAll(op, name, x, 1, [&](Layer layer) { return Values{body(layer)}; })[0];
}

Shape FilterShape(const Layer& layer, const std::vector<int64_t>& window, const Dim& inputs,
                  const Dim& outputs) {
  const Shape sizes = window.size() == 1 ? Shape(std::max(layer.x.rank() - 2, 0), window[0])
                                         : Shape(window.begin(), window.end());
  return internal::Joined(sizes, {inputs, outputs});
}

RecurrentResult Recurrent(const char* op, std::string_view name, const Operand& x, int64_t units,
                          int64_t gates, bool state_bias,
                          const std::function<RecurrentResult(const RecurrentWeights&)>& run) {
  const Values results = BuildAll(op, name, x, 3, [&](const Layer& layer) {
    const double limit = 1 / std::sqrt(units);
    const Dim width = Dim(units) * gates;
    const RecurrentResult result =
        run({layer.Parameter("input_weights", {layer.x.dim(-1), width}, Uniform(-limit, limit)),
             layer.Parameter("state_weights", {units, width}, Uniform(-limit, limit)),
             layer.Parameter("bias", {width}, Zeros()),
             state_bias ? layer.Parameter("state_bias", {width}, Zeros()) : Value()});
    return Values{result.outputs, result.hidden, result.cell};
  });
  return {results[0], results[1], results[2]};
}

}  // namespace

Value Dense(std::string_view name, Operand x, int64_t width, const WeightOptions& weights) {
  return BuildOne("Dense", name, x, [&](const Layer& layer) {
    return layer.Biased(
        MatMul(x, layer.Parameter("weights", {layer.x.dim(-1), width}, weights.initializer)),
        weights);
  });
}

Value Conv(std::string_view name, Operand x, int64_t channels, const std::vector<int64_t>& window,
           const ConvOptions& options, const WeightOptions& weights) {
  return BuildOne("Conv", name, x, [&](const Layer& layer) {
    const Shape shape = FilterShape(layer, window, layer.x.dim(-1) / options.groups, channels);
    return layer.Biased(
        pullback::Conv(x, layer.Parameter("weights", shape, weights.initializer), options),
        weights);
  });
}

Value ConvTranspose(std::string_view name, Operand x, int64_t channels,
                    const std::vector<int64_t>& window, const ConvOptions& options,
                    const WeightOptions& weights) {
  return BuildOne("ConvTranspose", name, x, [&](const Layer& layer) {
    Require(options.groups > 0 && channels % options.groups == 0, channels,
            " channels do not make ", options.groups, " equal groups");
    const Shape shape = FilterShape(layer, window, layer.x.dim(-1), channels / options.groups);
    return layer.Biased(
        pullback::ConvTranspose(x, layer.Parameter("weights", shape, weights.initializer), options),
        weights);
  });
}

// The parameters are made one statement at a time, since the order of arguments is unspecified and
// would decide their order in a saved file.
Value LayerNorm(std::string_view name, Operand x, double epsilon) {
  return BuildOne("LayerNorm", name, x, [&](const Layer& layer) {
    const Value scale = layer.Scale();
    return pullback::LayerNorm(x, scale, layer.Shift(), {.epsilon = epsilon});
  });
}

Value RmsNorm(std::string_view name, Operand x, double epsilon) {
  return BuildOne("RmsNorm", name, x, [&](const Layer& layer) {
    return pullback::RmsNorm(x, layer.Scale(), {.epsilon = epsilon});
  });
}

Value GroupNorm(std::string_view name, Operand x, int64_t groups, double epsilon) {
  return BuildOne("GroupNorm", name, x, [&](const Layer& layer) {
    const Value scale = layer.Scale();
    return pullback::GroupNorm(x, scale, layer.Shift(), groups, epsilon);
  });
}

Value BatchNorm(std::string_view name, Operand x, const BatchNormOptions& options) {
  return BuildOne("BatchNorm", name, x, [&](const Layer& layer) {
    const Values state = {layer.Scale(), layer.Shift(),
                          layer.Parameter("mean", {layer.x.dim(-1)}, Zeros(), "Variable"),
                          layer.Parameter("variance", {layer.x.dim(-1)}, Ones(), "Variable")};
    return pullback::BatchNorm(x, state[0], state[1], state[2], state[3], options);
  });
}

Value Embedding(std::string_view name, Operand ids, int64_t count, int64_t width, DType dtype) {
  return BuildOne("Embedding", name, ids, [&](Layer layer) {
    layer.dtype = dtype;
    return pullback::Embedding(layer.Parameter("table", {count, width}, Normal(0, 1)), ids);
  });
}

Value SelfAttention(std::string_view name, Operand x, int heads, const AttentionOptions& options) {
  return BuildOne("SelfAttention", name, x, [&](const Layer& layer) {
    const Shape& shape = layer.x.shape();
    Require(shape.size() == 3 && shape[2].is_known(), "needs [batch, positions, width], not ",
            shape);
    const int64_t width = shape[2].size();
    Require(heads > 0 && width % heads == 0, "a width of ", width, " does not make ", heads,
            " equal heads");
    const Value all =
        Reshape(Dense("in", x, 3 * width), {shape[0], shape[1], 3, heads, width / heads});
    const auto part = [&](int64_t which) { return MoveAxis(Select(all, 2, which), 2, 1); };
    const Values parts = {part(0), part(1), part(2)};
    return Dense("out",
                 Reshape(MoveAxis(Attention(parts[0], parts[1], parts[2], options), 1, 2), shape),
                 width);
  });
}

RecurrentResult Lstm(std::string_view name, Operand x, int64_t units,
                     const RecurrentOptions& options) {
  return Recurrent("Lstm", name, x, units, 4, false, [&](const RecurrentWeights& weights) {
    return pullback::Lstm(x, weights, options);
  });
}

RecurrentResult Gru(std::string_view name, Operand x, int64_t units,
                    const RecurrentOptions& options) {
  return Recurrent("Gru", name, x, units, 3, true, [&](const RecurrentWeights& weights) {
    return pullback::Gru(x, weights, options);
  });
}

}  // namespace pullback::layers
