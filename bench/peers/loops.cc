// The programs of bench/science.cc as plain loops on one thread, with derivatives worked out by
// hand. Each takes its inputs and then its outputs. science.py compiles and calls them.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace {

template <size_t kSize>
using Vector = std::array<double, kSize>;
template <size_t kRows, size_t kColumns>
using Matrix = std::array<Vector<kColumns>, kRows>;

template <size_t kSize>
Vector<kSize> operator+(Vector<kSize> x, const Vector<kSize>& y) {
  for (size_t i = 0; i < kSize; ++i) x[i] += y[i];
  return x;
}

template <size_t kSize>
Vector<kSize> operator-(Vector<kSize> x, const Vector<kSize>& y) {
  for (size_t i = 0; i < kSize; ++i) x[i] -= y[i];
  return x;
}

template <size_t kSize>
Vector<kSize> operator*(double scale, Vector<kSize> x) {
  for (double& element : x) element *= scale;
  return x;
}

template <size_t kSize>
Vector<kSize> operator*(Vector<kSize> x, const Vector<kSize>& y) {
  for (size_t i = 0; i < kSize; ++i) x[i] *= y[i];
  return x;
}

template <size_t kSize>
double Sum(const Vector<kSize>& x) {
  double sum = x[0];
  for (size_t i = 1; i < kSize; ++i) sum += x[i];
  return sum;
}

template <size_t kSize>
double Dot(const Vector<kSize>& x, const Vector<kSize>& y) {
  return Sum(x * y);
}

Vector<3> Cross(const Vector<3>& x, const Vector<3>& y) {
  return {x[1] * y[2] - x[2] * y[1], x[2] * y[0] - x[0] * y[2], x[0] * y[1] - x[1] * y[0]};
}

double LogGamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

// For x > 0: the recurrence up to 10, and then the asymptotic series.
double Digamma(double x) {
  double sum = 0;
  while (x < 10) sum -= 1 / x++;
  const double r = 1 / x, s = r * r;
  return sum + std::log(x) - 0.5 * r -
         s * (1. / 12 - s * (1. / 120 - s * (1. / 252 - s * (1. / 240 - s * (1. / 132)))));
}

}  // namespace

extern "C" {

// With so few parameters, the derivatives go forward beside the state.
void Recurrence(const Vector<2>& theta, const double* drive, const double* observed, double& loss,
                Vector<2>& gradient) {
  const auto [a, b] = theta;
  double x = 0, sum = 0;
  Vector<2> dx = {}, dsum = {};
  for (int t = 0; t < 5000; ++t) {
    const double damping = 1 / (1 + x * x);
    dx = a * (1 - x * x) * damping * damping * dx + Vector<2>{x * damping, drive[t]};
    x = a * x * damping + b * drive[t];
    const double error = x - observed[t];
    sum += error * error;
    dsum = dsum + 2 * error * dx;
  }
  loss = sum;
  gradient = dsum;
}

void Springs(const Vector<3>* points, const int* from, const int* to, double& energy,
             Matrix<10'000, 3>& gradient) {
  gradient = {};
  double sum = 0;
  for (int i = 0; i < 160'000; ++i) {
    const Vector<3> offset = points[from[i]] - points[to[i]];
    const double length = std::sqrt(Dot(offset, offset) + 0.01);
    sum += (length - 1) * (length - 1);
    const Vector<3> pull = 2 * (length - 1) / length * offset;
    gradient[from[i]] = gradient[from[i]] + pull;
    gradient[to[i]] = gradient[to[i]] - pull;
  }
  energy = sum;
}

void Garch(const Vector<4>& theta, const double* returns, double& loss, Vector<4>& gradient) {
  const auto [omega, alpha, beta, mean] = theta;
  double variance = 1, sum = 0;
  Vector<4> dvariance = {}, dsum = {};
  for (int t = 0; t < 10'000; ++t) {
    const double error = returns[t] - mean, shock = error * error, precision = 1 / variance;
    sum += 0.5 * (std::log(variance) + shock * precision);
    dsum = dsum + 0.5 * precision * (1 - shock * precision) * dvariance;
    dsum[3] -= error * precision;
    dvariance = Vector<4>{1, shock, variance, -2 * alpha * error} + beta * dvariance;
    variance = omega + alpha * shock + beta * variance;
  }
  loss = sum;
  gradient = dsum;
}

// The forward-backward algorithm.
void HiddenMarkov(const Matrix<8, 8>& transition, const Matrix<16, 8>& emission, const int* symbols,
                  double& likelihood, Matrix<8, 8>& dtransition, Matrix<16, 8>& demission) {
  constexpr int kSteps = 2000;
  static Matrix<kSteps + 1, 8> beliefs;
  static Matrix<kSteps, 8> predictions;
  static Vector<kSteps> scales;
  beliefs[0].fill(0.125);
  double sum = 0;
  for (int t = 0; t < kSteps; ++t) {
    Vector<8> predicted = {};
    for (int i = 0; i < 8; ++i) predicted = predicted + beliefs[t][i] * transition[i];
    const Vector<8> joint = predicted * emission[symbols[t]];
    const double evidence = Sum(joint);
    sum += std::log(evidence);
    predictions[t] = predicted;
    scales[t] = 1 / evidence;
    beliefs[t + 1] = scales[t] * joint;
  }
  likelihood = sum;
  dtransition = {};
  demission = {};
  Vector<8> future;
  future.fill(1);
  for (int t = kSteps - 1; t >= 0; --t) {
    const Vector<8> djoint = scales[t] * future, dpredicted = djoint * emission[symbols[t]];
    demission[symbols[t]] = demission[symbols[t]] + djoint * predictions[t];
    for (int i = 0; i < 8; ++i) {
      dtransition[i] = dtransition[i] + beliefs[t][i] * dpredicted;
      future[i] = Dot(transition[i], dpredicted);
    }
  }
}

// Integrates the sensitivity equations beside the state.
void PredatorPrey(const Vector<4>& theta, const Vector<2>* observed, double& loss,
                  Vector<4>& gradient) {
  struct State {
    double x, y;
    Vector<4> dx, dy;
    State Plus(double h, const State& k) const {
      return {x + h * k.x, y + h * k.y, dx + h * k.dx, dy + h * k.dy};
    }
  };
  const auto rates = [a = theta[0], b = theta[1], c = theta[2], d = theta[3]](const State& s) {
    const double growth = a - b * s.y, feeding = c * s.x - d;
    return State{s.x * growth, s.y * feeding,
                 growth * s.dx - b * s.x * s.dy + Vector<4>{s.x, -s.x * s.y, 0, 0},
                 feeding * s.dy + c * s.y * s.dx + Vector<4>{0, 0, s.x * s.y, -s.y}};
  };
  constexpr double kDt = 0.01;
  State s = {2, 1, {}, {}};
  double sum = 0;
  Vector<4> dsum = {};
  for (int t = 0; t < 2000; ++t) {
    const State k1 = rates(s), k2 = rates(s.Plus(kDt / 2, k1));
    const State k3 = rates(s.Plus(kDt / 2, k2)), k4 = rates(s.Plus(kDt, k3));
    s = s.Plus(kDt / 6, k1.Plus(2, k2).Plus(2, k3).Plus(1, k4));
    const Vector<2> error = Vector<2>{s.x, s.y} - observed[t];
    sum += Dot(error, error);
    dsum = dsum + 2 * error[0] * s.dx + 2 * error[1] * s.dy;
  }
  loss = sum;
  gradient = dsum;
}

void Reprojection(const Matrix<3, 3>* cameras, const Vector<3>* points, const int* camera_of,
                  const int* point_of, const Vector<2>* pixels, Vector<2>* residuals,
                  std::array<Matrix<3, 3>, 2>* by_camera, Matrix<2, 3>* by_point) {
  for (int i = 0; i < 10'000; ++i) {
    const auto [rotation, translation, lens] = cameras[camera_of[i]];
    const auto [focal, k1, k2] = lens;
    const double angle = std::sqrt(Dot(rotation, rotation)), inverse = 1 / angle;
    const double sin = std::sin(angle), versine = 1 - std::cos(angle);
    const Vector<3> axis = inverse * rotation;
    // (1 + a·K + b·K²)·v, where K is the cross product with the axis.
    const auto turn = [&](double a, double b, const Vector<3>& v) {
      const Vector<3> side = Cross(axis, v);
      return v + a * side + b * Cross(axis, side);
    };
    const Vector<3> turned = turn(sin, versine, points[point_of[i]]), seen = turned + translation;
    const double nearness = 1 / seen[2];
    const Vector<2> image = {seen[0] * nearness, seen[1] * nearness};
    const double r2 = Dot(image, image), distortion = 1 + r2 * (k1 + k2 * r2);
    residuals[i] = focal * distortion * image - pixels[i];
    for (int row = 0; row < 2; ++row) {
      Vector<2> dimage = 2 * focal * (k1 + 2 * k2 * r2) * image[row] * image;
      dimage[row] += focal * distortion;
      const Vector<3> dseen = nearness * Vector<3>{dimage[0], dimage[1], -Dot(dimage, image)};
      by_camera[i][row] = {turn(-versine * inverse, 1 - sin * inverse, Cross(turned, dseen)), dseen,
                           image[row] * Vector<3>{distortion, focal * r2, focal * r2 * r2}};
      by_point[i][row] = turn(-sin, versine, dseen);
    }
  }
}

void Mixture(const Vector<8>& logits, const Matrix<8, 4>& means, const Matrix<8, 4>& log_scales,
             const Vector<4>* points, double& likelihood, Vector<8>& dlogits, Matrix<8, 4>& dmeans,
             Matrix<8, 4>& dlog_scales) {
  constexpr int kPoints = 10'000;
  double total = 0, sum = 0;
  for (const double logit : logits) total += std::exp(logit);
  Vector<8> offsets, counts = {};
  Matrix<8, 4> precisions, first = {}, second = {};
  for (int k = 0; k < 8; ++k) {
    offsets[k] = logits[k] - std::log(total) - Sum(log_scales[k]);
    for (int j = 0; j < 4; ++j) precisions[k][j] = std::exp(-log_scales[k][j]);
  }
  for (int i = 0; i < kPoints; ++i) {
    Matrix<8, 4> z;
    Vector<8> weights;
    for (int k = 0; k < 8; ++k) {
      z[k] = (points[i] - means[k]) * precisions[k];
      weights[k] = offsets[k] - 0.5 * Dot(z[k], z[k]);
    }
    const double largest = std::ranges::max(weights);
    for (double& weight : weights) weight = std::exp(weight - largest);
    sum += largest + std::log(Sum(weights));
    weights = 1 / Sum(weights) * weights;
    counts = counts + weights;
    for (int k = 0; k < 8; ++k) {
      first[k] = first[k] + weights[k] * z[k];
      second[k] = second[k] + weights[k] * z[k] * z[k];
    }
  }
  likelihood = sum;
  for (int k = 0; k < 8; ++k) {
    dlogits[k] = counts[k] - kPoints * std::exp(logits[k]) / total;
    dmeans[k] = first[k] * precisions[k];
    for (int j = 0; j < 4; ++j) dlog_scales[k][j] = second[k][j] - counts[k];
  }
}

void Centres(const Matrix<16, 3>& centres, const Vector<3>* points, double& loss,
             Matrix<16, 3>& gradient) {
  gradient = {};
  double sum = 0;
  for (int i = 0; i < 20'000; ++i) {
    double least = INFINITY;
    int nearest = 0;
    for (int k = 0; k < 16; ++k) {
      const Vector<3> offset = centres[k] - points[i];
      const double distance = Dot(offset, offset);
      nearest = distance < least ? k : nearest;
      least = std::min(least, distance);
    }
    sum += least;
    gradient[nearest] = gradient[nearest] + 2 * (centres[nearest] - points[i]);
  }
  loss = sum;
}

// The gradient is the same stencil applied to the residuals, which have a margin of zeros.
void Stencil(const Matrix<256, 256>& u, double& loss, Matrix<256, 256>& gradient) {
  static Matrix<258, 258> r;
  Vector<256> sums = {};
  for (int i = 1; i < 255; ++i) {
    for (int j = 1; j < 255; ++j) {
      const double residual =
          u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1] - u[i][j] * (3 + u[i][j] * u[i][j]);
      r[i + 1][j + 1] = residual;
      sums[j] += residual * residual;
    }
  }
  loss = Sum(sums);
  for (int i = 0; i < 256; ++i) {
    for (int j = 0; j < 256; ++j) {
      gradient[i][j] = 2 * (r[i][j + 1] + r[i + 2][j + 1] + r[i + 1][j] + r[i + 1][j + 2] -
                            3 * (1 + u[i][j] * u[i][j]) * r[i + 1][j + 1]);
    }
  }
}

// Visits each pair once.
void Gravity(const Vector<3>* positions, const double* masses, double& potential,
             Matrix<512, 3>& gradient) {
  gradient = {};
  double sum = 0;
  for (int i = 0; i < 512; ++i) {
    sum -= 0.5 * masses[i] * masses[i] / std::sqrt(0.01);
    Vector<3> own = {};
    for (int j = 0; j < i; ++j) {
      const Vector<3> offset = positions[i] - positions[j];
      const double nearness = 1 / std::sqrt(Dot(offset, offset) + 0.01);
      const double energy = masses[i] * masses[j] * nearness;
      const Vector<3> pull = energy * nearness * nearness * offset;
      sum -= energy;
      own = own + pull;
      gradient[j] = gradient[j] - pull;
    }
    gradient[i] = own;
  }
  potential = sum;
}

// Visits each pair once, and leaves those beyond the cutoff early.
void LennardJones(const Matrix<7 * 7 * 7, 3>& displacements, double& energy,
                  Matrix<7 * 7 * 7, 3>& gradient) {
  constexpr int kSide = 7, kAtoms = kSide * kSide * kSide;
  constexpr double kSpacing = 1.1, kBox = kSide * kSpacing, kCutoff = 2.5;
  Matrix<kAtoms, 3> positions = displacements;
  for (int i = 0; i < kAtoms; ++i) {
    const std::array site = {i / kSide / kSide, i / kSide % kSide, i % kSide};
    for (int k = 0; k < 3; ++k) positions[i][k] += kSpacing * site[k];
  }
  gradient = {};
  double sum = 0;
  for (int i = 0; i < kAtoms; ++i) {
    Vector<3> own = {};
    for (int j = 0; j < i; ++j) {
      Vector<3> offset = positions[i] - positions[j];
      for (double& x : offset) x -= kBox * std::nearbyint(x * (1 / kBox));
      const double r2 = Dot(offset, offset);
      if (r2 >= kCutoff * kCutoff) continue;
      const double inverse = 1 / r2, attraction = inverse * inverse * inverse;
      sum += 4 * attraction * (attraction - 1);
      const Vector<3> pull = 24 * attraction * (1 - 2 * attraction) * inverse * offset;
      own = own + pull;
      gradient[j] = gradient[j] - pull;
    }
    gradient[i] = own;
  }
  energy = sum;
}

void Counts(const Vector<6>& slopes, const Vector<100>& intercepts, const double& shape,
            const Vector<6>* features, const int* groups, const int* counts, double& likelihood,
            Vector<6>& dslopes, Vector<100>& dintercepts, double& dshape) {
  constexpr int kRows = 10'000;
  double sum = kRows * (shape * std::log(shape) - LogGamma(shape));
  double dsum = kRows * (std::log(shape) + 1 - Digamma(shape));
  dslopes = {};
  dintercepts = {};
  for (int i = 0; i < kRows; ++i) {
    const double count = counts[i], log_mean = Dot(features[i], slopes) + intercepts[groups[i]];
    const double mean = std::exp(log_mean), log_total = std::log(shape + mean);
    const double ratio = (count + shape) / (shape + mean), dlog_mean = count - ratio * mean;
    sum += LogGamma(count + shape) - LogGamma(count + 1) + count * log_mean -
           (count + shape) * log_total;
    dsum += Digamma(count + shape) - log_total - ratio;
    dslopes = dslopes + dlog_mean * features[i];
    dintercepts[groups[i]] += dlog_mean;
  }
  likelihood = sum;
  dshape = dsum;
}

// The discrete adjoint. Each row has a ghost cell at both ends.
void Burgers(const Vector<256>& start, const double& viscosity, const Vector<256>& observed,
             double& loss, Vector<256>& dstart, double& dviscosity) {
  constexpr int kCells = 256, kSteps = 400;
  constexpr double kDt = 0.2;
  using Row = Vector<kCells + 2>;
  const auto wrap = [](Row& row) {
    row.front() = row[kCells];
    row.back() = row[1];
  };
  // How much of its neighbours a cell takes in.
  const auto from_behind = [nu = viscosity](double u) {
    return kDt * (nu + 0.5 * (std::abs(u) + u));
  };
  const auto from_ahead = [nu = viscosity](double u) {
    return kDt * (nu + 0.5 * (std::abs(u) - u));
  };
  static std::array<Row, kSteps + 1> path;
  std::ranges::copy(start, &path[0][1]);
  for (int t = 0; t < kSteps; ++t) {
    Row& u = path[t];
    wrap(u);
    for (int i = 1; i <= kCells; ++i) {
      path[t + 1][i] =
          u[i] + from_behind(u[i]) * (u[i - 1] - u[i]) + from_ahead(u[i]) * (u[i + 1] - u[i]);
    }
  }
  Vector<kCells> errors, sums = {};
  std::array<Row, 2> adjoints;
  for (int i = 0; i < kCells; ++i) {
    errors[i] = path[kSteps][i + 1] - observed[i];
    adjoints[kSteps % 2][i + 1] = 2 * errors[i];
  }
  loss = Dot(errors, errors);
  for (int t = kSteps - 1; t >= 0; --t) {
    const Row& u = path[t];
    Row& later = adjoints[(t + 1) % 2];
    wrap(later);
    for (int i = 1; i <= kCells; ++i) {
      const double behind = u[i] - u[i - 1], ahead = u[i + 1] - u[i];
      const double kept =
          1 - from_behind(u[i]) - from_ahead(u[i]) - kDt * (u[i] > 0 ? behind : ahead);
      adjoints[t % 2][i] = kept * later[i] + from_ahead(u[i - 1]) * later[i - 1] +
                           from_behind(u[i + 1]) * later[i + 1];
      sums[i - 1] += later[i] * (ahead - behind);
    }
  }
  std::copy_n(&adjoints[0][1], kCells, dstart.begin());
  dviscosity = kDt * Sum(sums);
}

void Epidemic(const Matrix<8, 8>& contacts, const Vector<2>& rates, const Matrix<200, 8>& cases,
              double& loss, Matrix<8, 8>& dcontacts, Vector<2>& drates) {
  const auto [onset, recovery] = rates;
  struct Day {
    Vector<8> s, e, i, spared;
  };
  std::array<Day, 201> days;
  days[0].s.fill(0.998);
  days[0].e.fill(0.001);
  days[0].i.fill(0.001);
  loss = 0;
  for (int t = 0; t < 200; ++t) {
    auto& [s, e, i, spared] = days[t];
    const Vector<8> ill = onset * e;
    for (int g = 0; g < 8; ++g) {
      spared[g] = std::exp(-Dot(contacts[g], i));
      loss += ill[g] - cases[t][g] * std::log(ill[g]);
    }
    days[t + 1] = {s * spared, e + s - s * spared - ill, i + ill - recovery * i, {}};
  }
  Vector<8> ds = {}, de = {}, di = {};
  dcontacts = {};
  drates = {};
  for (int t = 199; t >= 0; --t) {
    const auto& [s, e, i, spared] = days[t];
    Vector<8> dill = di - de;
    for (int g = 0; g < 8; ++g) dill[g] += 1 - cases[t][g] / (onset * e[g]);
    const Vector<8> dforce = (de - ds) * s * spared;
    drates = drates + Vector<2>{Dot(dill, e), -Dot(di, i)};
    ds = de + (ds - de) * spared;
    de = de + onset * dill;
    di = (1 - recovery) * di;
    for (int g = 0; g < 8; ++g) {
      dcontacts[g] = dcontacts[g] + dforce[g] * i;
      di = di + dforce[g] * contacts[g];
    }
  }
}

void Answers(const double* ability, const double* difficulty, const double* sharpness,
             const int* person, const int* question, const int* right, double& loss,
             Vector<2000>& dability, Vector<200>& ddifficulty, Vector<200>& dsharpness) {
  double sum = 0;
  dability = {};
  ddifficulty = dsharpness = {};
  for (int n = 0; n < 100'000; ++n) {
    const int q = question[n];
    const double lead = ability[person[n]] - difficulty[q], logit = sharpness[q] * lead;
    const double odds = std::exp(logit), error = odds / (1 + odds) - right[n];
    sum += std::log(1 + odds) - right[n] * logit;
    dability[person[n]] += error * sharpness[q];
    ddifficulty[q] -= error * sharpness[q];
    dsharpness[q] += error * lead;
  }
  loss = sum;
}

// Each pair's sine and cosine serve both its members.
void Oscillators(const Matrix<32, 32>& coupling, const Vector<32>& frequencies,
                 const Vector<32>& start, double& loss, Matrix<32, 32>& dcoupling,
                 Vector<32>& dfrequencies) {
  constexpr double kDt = 0.05;
  static std::array<Matrix<32, 32>, 100> sines, cosines;
  Vector<32> phases = start, later;
  for (int t = 0; t < 100; ++t) {
    for (int i = 0; i < 32; ++i) {
      for (int j = 0; j < i; ++j) {
        const double sine = std::sin(phases[j] - phases[i]),
                     cosine = std::cos(phases[j] - phases[i]);
        sines[t][j][i] = -(sines[t][i][j] = sine);
        cosines[t][j][i] = cosines[t][i][j] = cosine;
      }
    }
    for (int i = 0; i < 32; ++i) {
      phases[i] += kDt * (frequencies[i] + Dot(coupling[i], sines[t][i]));
    }
  }
  loss = 0;
  for (int i = 0; i < 32; ++i) {
    loss += 1 - std::cos(phases[i] - start[i]);
    later[i] = std::sin(phases[i] - start[i]);
  }
  dcoupling = {};
  dfrequencies = {};
  for (int t = 99; t >= 0; --t) {
    const Vector<32> dpull = kDt * later;
    dfrequencies = dfrequencies + dpull;
    for (int i = 0; i < 32; ++i) {
      const Vector<32> dgaps = dpull[i] * (coupling[i] * cosines[t][i]);
      dcoupling[i] = dcoupling[i] + dpull[i] * sines[t][i];
      later = later + dgaps;
      later[i] -= Sum(dgaps);
    }
  }
}

void Membrane(const Vector<2>* points, const std::array<int, 3>* corners, const Matrix<2, 2>* rest,
              double& energy, Matrix<10'000, 2>& dpoints) {
  double sum = 0;
  dpoints = {};
  for (int n = 0; n < 20'000; ++n) {
    const auto [a, b, c] = corners[n];
    const Matrix<2, 2>& r = rest[n];
    const Vector<2> u = points[b] - points[a], v = points[c] - points[a];
    const Vector<2> f = r[0][0] * u + r[0][1] * v, g = r[1][0] * u + r[1][1] * v;
    const double stretch = Dot(f, f) + Dot(g, g), growth = f[0] * g[1] - f[1] * g[0] - 1;
    sum += stretch - std::log(1 + stretch) + 5 * growth * growth;
    const double pull = 2 * stretch / (1 + stretch);
    const Vector<2> df = pull * f + 10 * growth * Vector<2>{g[1], -g[0]};
    const Vector<2> dg = pull * g + 10 * growth * Vector<2>{-f[1], f[0]};
    const Vector<2> du = r[0][0] * df + r[1][0] * dg, dv = r[0][1] * df + r[1][1] * dg;
    dpoints[a] = dpoints[a] - du - dv;
    dpoints[b] = dpoints[b] + du;
    dpoints[c] = dpoints[c] + dv;
  }
  energy = sum;
}

void Smile(const Vector<5>& theta, const double* strikes, const double* years, const double* quotes,
           double* errors, Vector<5>* jacobian) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  const auto [level, slope, skew, centre, width] = theta;
  const auto normal = [](double x) { return 0.5 * std::erfc(-x / sqrt2); };
  for (int n = 0; n < 5000; ++n) {
    const double moneyness = std::log(strikes[n]), k = moneyness - centre;
    const double root = std::sqrt(k * k + width * width);
    const double deviation = std::sqrt(years[n] * (level + slope * (skew * k + root)));
    const double d = deviation / 2 - moneyness / deviation;
    errors[n] = normal(d) - strikes[n] * normal(d - deviation) - quotes[n];
    const double vega = inv_sqrtpi / sqrt2 * std::exp(-d * d / 2);
    jacobian[n] =
        vega * years[n] / (2 * deviation) *
        Vector<5>{1, skew * k + root, slope * k, -slope * (skew + k / root), slope * width / root};
  }
}

}  // extern "C"
