#include "check/probes.h"

#include <cmath>
#include <numeric>

#include "ops/rules.h"
#include "pullback/autodiff.h"

namespace pullback::internal {

Tensor RandomDirection(const Extents& shape, std::mt19937_64& random) {
  Tensor direction(kFloat64, shape);
  std::uniform_real_distribution<double> uniform(-1, 1);
  for (double& element : direction.values<double>()) {
    element = uniform(random);
    element += std::copysign(0.5, element);
  }
  return direction;
}

Probes::Probes(WideCopy& copy, const GradientCheckOptions& options, int64_t step,
               std::mt19937_64& random)
    : copy_(copy), step_(step) {
  Graph& graph = copy.graph;
  const auto random_like = [&](Value x) {
    return graph.Constant(RandomDirection(ToExtents(x.shape()), random));
  };
  Values probes;
  Values magnitudes;
  const auto add_probe = [&](const std::string& name, const Values& values) {
    Value sum = graph.Full({}, 0, kFloat64);
    // A derivative that is 0 by cancellation still has the rounding of the function behind it.
    Value magnitude = magnitudes.empty() ? sum : magnitudes[0];
    for (const Value value : values) {
      sum += Sum(value * random_like(value));
      magnitude += Sum(Abs(value));
    }
    names_.push_back(name);
    probes.push_back(sum);
    magnitudes.push_back(magnitude);
  };

  Values inputs;
  Values tangents;
  for (const auto& [name, input, point] : copy.varied) {
    inputs.push_back(input);
    tangents.push_back(graph.Input("tangent/" + name, kFloat64, input.shape()));
    zero_tangents_.emplace_back(kFloat64, point.shape());
  }
  add_probe("", copy.outputs);
  if (options.order == 2) {
    add_probe(" over reverse", Grad(probes[0], inputs, {.zeros_if_unused = true}));
    Values directions;
    for (const Value input : inputs) directions.push_back(random_like(input));
    add_probe(" over forward", Jvp(copy.outputs, inputs, directions));
  }

  Values at_the_point = magnitudes;
  for (const Value probe : probes) {
    std::ranges::copy(Grad(probe, inputs, {.zeros_if_unused = true}),
                      std::back_inserter(at_the_point));
  }
  const Values slopes = Jvp(probes, inputs, tangents);
  const auto compile = [&](const Values& outputs) {
    return Unwrap(Compile(graph, outputs,
                          {.training = true, .device = options.device, .cache_bytes = INT64_MAX}));
  };
  values_ = compile(probes);
  tangents_ = compile(slopes);
  for (Tensor& result : Run(compile(at_the_point))) {
    if (magnitudes_.size() < size()) {
      magnitudes_.push_back(result.item());
    } else {
      gradients_.push_back(std::move(result));
    }
  }
  Require(std::isfinite(magnitudes_[0]),
          "the outputs are not finite at these inputs, so there is nothing to compare");
}

std::vector<double> Probes::At(const Direction& direction, double distance) {
  std::erase_if(moved_, [&](const auto& entry) { return !direction.contains(entry.first); });
  for (const auto& [varied, steps] : direction) {
    const Tensor& point = copy_.varied[varied].point;
    Tensor& moved = moved_.try_emplace(varied, kFloat64, point.shape()).first->second;
    std::ranges::transform(point.values<double>(), steps.values<double>(),
                           moved.values<double>().begin(),
                           [distance](double x, double step) { return x + distance * step; });
  }
  std::vector<double> values;
  for (const Tensor& value : Run(*values_, moved_)) values.push_back(value.item());
  return values;
}

std::vector<Probes::Slopes> Probes::Along(const Direction& direction) {
  std::vector<Slopes> slopes;
  for (const Tensor& forward : Run(*tangents_, {}, direction)) {
    double reverse = 0;
    for (const auto& [varied, steps] : direction) {
      const std::span<const double> elements = gradient(slopes.size(), varied).values<double>();
      reverse = std::inner_product(elements.begin(), elements.end(), steps.values<double>().begin(),
                                   reverse, std::plus(),
                                   [](double g, double d) { return d == 0 ? 0 : g * d; });
    }
    slopes.push_back({reverse, forward.item()});
  }
  return slopes;
}

std::vector<Tensor> Probes::Run(const Program& program, const Direction& points,
                                const Direction& tangents) {
  // The varied ones, then their tangents.
  const std::vector<NamedValue> inputs = copy_.graph.inputs();
  const size_t count = copy_.varied.size();
  std::vector<Feed> feeds;
  for (size_t i = 0; i < count; ++i) {
    feeds.emplace_back(inputs[i].name, points.contains(i) ? points.at(i) : copy_.varied[i].point);
    feeds.emplace_back(inputs[count + i].name,
                       tangents.contains(i) ? tangents.at(i) : zero_tangents_[i]);
  }
  copy_.graph.state().set_step(step_);
  return Unwrap(program.Run(feeds));
}

}  // namespace pullback::internal
