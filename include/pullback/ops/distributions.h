// Log densities, with their constants, and draws that have derivatives by their parameters.
// Operands are floats and broadcast. A density is −∞ outside the support, and NaN for a parameter
// that is out of range or infinite.
#pragma once

#include "pullback/ops/random.h"
#include "pullback/value.h"

namespace pullback {

Value NormalLogDensity(Operand x, Operand mean, Operand scale);
// The mean and the scale are those of ln x.
Value LogNormalLogDensity(Operand x, Operand mean, Operand scale);
Value StudentTLogDensity(Operand x, Operand degrees, Operand location, Operand scale);
Value CauchyLogDensity(Operand x, Operand location, Operand scale);
Value LaplaceLogDensity(Operand x, Operand location, Operand scale);
Value LogisticLogDensity(Operand x, Operand location, Operand scale);
// Both ends belong to the support.
Value UniformLogDensity(Operand x, Operand low, Operand high);
Value ExponentialLogDensity(Operand x, Operand rate);
Value GammaLogDensity(Operand x, Operand concentration, Operand rate);
Value InverseGammaLogDensity(Operand x, Operand concentration, Operand scale);
Value WeibullLogDensity(Operand x, Operand concentration, Operand scale);
Value BetaLogDensity(Operand x, Operand a, Operand b);

// These two take vectors along the last axis, and give one number for each.
// x must add up to 1, within 1e-4 in float32 and 1e-8 in float64.
Value DirichletLogDensity(Operand x, Operand concentrations);
// `factor` is the Cholesky factor of the covariance. Its lower triangle is read.
Value MultivariateNormalLogDensity(Operand x, Operand mean, Operand factor);

// The logarithms of the chances of counts, which are whole numbers in a float dtype.
Value BernoulliLogDensity(Operand count, Operand probability);
Value BinomialLogDensity(Operand count, Operand trials, Operand probability);
Value PoissonLogDensity(Operand count, Operand mean);
// The variance is mean + mean² / concentration.
Value NegativeBinomialLogDensity(Operand count, Operand mean, Operand concentration);

// The parameters broadcast to `shape`, and must lie in (0, 1e10] or the run fails. A draw
// lies strictly inside the support, so its log density is finite. It is float64 if a parameter
// or the options are.

// At rate 1. Divide by a rate for another.
Value RandomGamma(Graph& graph, const Shape& shape, Operand concentration,
                  const RandomOptions& options = {});
Value RandomBeta(Graph& graph, const Shape& shape, Operand a, Operand b,
                 const RandomOptions& options = {});
// The last axis of `shape` adds up to 1.
Value RandomDirichlet(Graph& graph, const Shape& shape, Operand concentrations,
                      const RandomOptions& options = {});

}  // namespace pullback
