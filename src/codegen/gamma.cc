// Stirling's series serves large arguments. A smaller one steps by Γ(x + 1) = x·Γ(x) to near a zero
// of the function, where a polynomial times the distance from that zero keeps the error relative.
// The polynomials interpolate at Chebyshev's points in [−½, ½].
#include "codegen/gamma.h"

#include <cmath>
#include <numbers>

#include "codegen/arithmetic.h"
#include "codegen/functions.h"

namespace pullback::internal::codegen {
namespace {

constexpr int kLarge = 10;
// B₂, B₄ and so on.
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

// ln Γ(1 + t) / t, and ln Γ(2 + t) / t.
constexpr std::array kNearOne = {
    -0.5772156649015329,   0.8224670334241132,   -0.4006856343865406,   0.2705808084277935,
    -0.2073855510262953,   0.16955717699509998,  -0.14404989701106719,  0.1255096697597847,
    -0.1113342530365414,   0.10009944506030896,  -0.09095442301348973,  0.08335423437020126,
    -0.07692423568567124,  0.07142491150665906,  -0.06678275881746833,  0.0626116167474043,
    -0.057737256640806416, 0.054501409023364235, -0.059850048562680856, 0.057003000096539545,
    -0.014509338086091672, 0.01333577663873192,  -0.14497971020532596,  0.14011729595820724,
    0.1528715168258553,    -0.14857260899606312, -0.22471180158915516,  0.21762817640022097};
constexpr std::array kNearTwo = {
    0.42278433509846713,     0.3224670334241132,     -0.06735230105319563,    0.02058080842778338,
    -0.007385551028935545,   0.002890510330865901,   -0.0011927539009983087,  0.0005096695196526673,
    -0.00022315497746292723, 9.945761692157133e-05,  -4.4923727564247656e-05, 2.050601970174762e-05,
    -9.45628851510172e-06,   4.3828545383846665e-06, -1.9743106888421067e-06, 9.242852225162277e-07,
    -5.811277768921246e-07,  2.7475390051909663e-07};
// ψ(1½ + t) over the distance from its zero.
constexpr std::array kNearZeroOfDigamma = {
    0.951055876031833,      -0.4236274212814605,    0.2405424842407742,    -0.14840492305390884,
    0.09498872445494122,    -0.061922133273064534,  0.04076083381242074,   -0.02697579675613825,
    0.0179072524394512,     -0.011908218001568644,  0.007926944646403797,  -0.005279964873257405,
    0.003519006401502276,   -0.002345267632540769,  0.0015566317474486838, -0.0010376374098418604,
    0.0007233266279287554,  -0.0004821990530566789, 0.0002272331660987376, -0.00015148586836773365,
    0.00025968482126430747, -0.00017312261802727394};

template <size_t kCount>
Expr Evaluate(Expr t, const std::array<double, kCount>& coefficients) {
  return Polynomial(t, {coefficients.begin(), coefficients.end()});
}

Expr Log(Expr x) { return Compute(Primitive::kLog, x); }

// Σ B₂ₖ / divisor(2k) / x²ᵏ⁻².
Expr BernoulliSeries(Expr inverse, double (*divisor)(double)) {
  std::vector<double> terms;
  for (double k = 2; const double bernoulli : kBernoulli) {
    terms.push_back(bernoulli / divisor(std::exchange(k, k + 2)));
  }
  return Polynomial(inverse * inverse, terms);
}

}  // namespace

Expr LogGammaOfPositive(Expr x) {
  const Expr nearest = Compute(Primitive::kFloor, x + 0.5);
  const Expr t = x - nearest;
  Expr product = Like(x, 1);
  for (int k = 2; k < kLarge; ++k) product = product * Choose(nearest > k, t + k, Like(x, 1));
  const Expr tiny = nearest < 1;
  const Expr small = x < kLarge;
  const Expr log = Log(Choose(small & Not(tiny), product, x));
  const Expr stepped = MulAdd(t, Choose(nearest < 2, Evaluate(t, kNearOne), Evaluate(t, kNearTwo)),
                              Choose(tiny, -log, log));

  const Expr inverse = Like(x, 1) / x;
  const Expr rest = MulAdd(BernoulliSeries(inverse, [](double k) { return k * (k - 1); }), inverse,
                           Like(x, std::log(2 * std::numbers::pi) / 2 - 0.5));
  return Choose(small, stepped, MulAdd(x - 0.5, log - 1, rest));
}

Expr DigammaOfPositive(Expr x) {
  constexpr double kZero = 1.4616321449683622;
  constexpr double kRestOfZero = 9.549995429965697e-17;
  const Expr whole = Compute(Primitive::kFloor, x);
  const Expr fraction = x - whole;
  // The steps' reciprocals add up to one fraction.
  const Expr tiny = whole < 1;
  Expr numerator = Choose(tiny, Like(x, -1), Like(x, 0));
  Expr denominator = Choose(tiny, x, Like(x, 1));
  for (int k = 1; k + 1 < kLarge; ++k) {
    numerator = Choose(whole > k, MulAdd(numerator, fraction + k, denominator), numerator);
    denominator = Choose(whole > k, denominator * (fraction + k), denominator);
  }
  const Expr small = x < kLarge;
  const Expr quotient = Choose(small, numerator, Like(x, 1)) / Choose(small, denominator, x);
  const Expr zero = Like(x, kZero - 1);
  const Expr distance = fraction - zero - (kZero - 1 - NumberOf(zero) + kRestOfZero);
  const Expr stepped = MulAdd(distance, Evaluate(fraction - 0.5, kNearZeroOfDigamma), quotient);
  const Expr series =
      MulAdd(BernoulliSeries(quotient, [](double k) { return k; }), quotient, Like(x, 0.5));
  return Choose(small, stepped, MulAdd(series, -quotient, Log(x)));
}

}  // namespace pullback::internal::codegen
