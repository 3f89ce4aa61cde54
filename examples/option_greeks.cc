// Prices a European call by Monte Carlo, gets all its sensitivities from one backward pass, and
// compares them with the Black-Scholes formulas.
#include <cmath>
#include <cstdio>
#include <iostream>
#include <numbers>

#include "pullback/pullback.h"

namespace pb = pullback;

namespace {

constexpr double kSpot = 100;
constexpr double kStrike = 105;
constexpr double kVolatility = 0.25;
constexpr double kRate = 0.03;
constexpr double kYears = 1.5;

std::array<std::pair<const char*, double>, 5> BlackScholes() {
  const auto cdf = [](double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; };
  const double spread = kVolatility * std::sqrt(kYears);
  const double d1 = (std::log(kSpot / kStrike) + kRate * kYears) / spread + spread / 2;
  const double paid = kStrike * std::exp(-kRate * kYears) * cdf(d1 - spread);
  const double vega = kSpot * std::exp(-d1 * d1 / 2) * std::sqrt(kYears / (2 * std::numbers::pi));
  return {{{"price", kSpot * cdf(d1) - paid},
           {"delta", cdf(d1)},
           {"vega", vega},
           {"rho", kYears * paid},
           {"theta", -vega * kVolatility / (2 * kYears) - kRate * paid}}};
}

}  // namespace

int main() {
  pb::Graph graph;
  const auto market = [&](const char* name, double value) {
    return graph.Parameter(name, pb::Tensor::Scalar(value));
  };
  const pb::Value spot = market("spot", kSpot);
  const pb::Value volatility = market("volatility", kVolatility);
  const pb::Value rate = market("rate", kRate);
  const pb::Value years = market("years", kYears);

  const pb::Value noise = RandomNormal(graph, {2'000'000}, {.dtype = pb::kFloat64});
  const pb::Value at_expiry =
      spot * Exp((rate - Square(volatility) / 2) * years + volatility * Sqrt(years) * noise);
  const pb::Value price = Exp(-rate * years) * Mean(Relu(at_expiry - kStrike));
  const auto [delta, vega, rho, by_years] = Grad(price, spot, volatility, rate, years);

  const auto program = Compile(graph, {price, delta, vega, rho, -by_years});
  const auto results = program.ok() ? program->Run() : program.status();
  if (!results.ok()) {
    std::cerr << results.status() << '\n';
    return 1;
  }
  bool close = true;
  for (size_t i = 0; const auto& [name, exact] : BlackScholes()) {
    const double simulated = (*results)[i++].item();
    std::printf("%-6s %9.4f  exact %9.4f\n", name, simulated, exact);
    close = close && std::abs(simulated / exact - 1) < 0.01;
  }
  std::puts(close ? "all within 1% of Black-Scholes" : "some differ from Black-Scholes");
  return close ? 0 : 1;
}
