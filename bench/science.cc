// Likelihoods, residuals and energies with their derivatives. peers/science.py has each in JAX, and
// peers/loops.cc as a plain loop.
#include <numbers>

#include "problem.h"

namespace pullback::bench {
namespace {

// The squared error of a driven nonlinear map.
Values Recurrence(Problem& p) {
  const Value theta = p.Input("theta", {2}, 0.5, 0.9);
  const Value drive = p.Input("drive", {5000});
  const Value observed = p.Input("observed", {5000});
  const auto step = [&](const Values& carries, const Values& rows) {
    const auto [a, b] = Unstack<2>(theta);
    const Value x = a * carries[0] / (1 + Square(carries[0])) + b * rows[0];
    return ScanResult{{x, carries[1] + Square(x - rows[1])}};
  };
  const Value zero = p.graph.Full({}, 0, kFloat64);
  return WithGradient(Scan({zero, zero}, {drive, observed}, step).carries[1], {theta});
}

// The energy of 160,000 springs between 10,000 points.
Values Springs(Problem& p) {
  const Value points = p.Input("points", {10'000, 3});
  const Value from = p.Indices("from", {160'000}, 10'000);
  const Value to = p.Indices("to", {160'000}, 10'000);
  const Value offsets = Gather(points, from) - Gather(points, to);
  const Value lengths = Sqrt(Sum(Square(offsets), {.axes = {1}}) + 0.01);
  return WithGradient(Sum(Square(lengths - 1)), {points});
}

// The negative log-likelihood of GARCH(1, 1).
Values Garch(Problem& p) {
  const Value theta = p.Input("theta", {4}, 0.1, 0.45);
  const Value returns = p.Input("returns", {10'000});
  const Value shocks = Square(returns - Select(theta, 0, 3));
  const auto step = [&](const Values& variance, const Values& shock) {
    const auto [omega, alpha, beta] = Unstack<3>(theta);
    return ScanResult{{omega + alpha * shock[0] + beta * variance[0]}, variance};
  };
  const Value variances = Scan({p.graph.Full({}, 1, kFloat64)}, {shocks}, step).outputs[0];
  return WithGradient(0.5 * Sum(Log(variances) + shocks / variances), {theta});
}

// The scaled forward algorithm, for 8 states and 16 symbols.
Values HiddenMarkov(Problem& p) {
  const Value transition = p.Input("transition", {8, 8}, 0.01, 0.24);
  const Value emission = p.Input("emission", {16, 8}, 0.01, 0.12);
  const Value symbols = p.Indices("symbols", {2000}, 16);
  const auto step = [&](const Values& belief, const Values& likelihood) {
    const Value joint = MatMul(belief[0], transition) * likelihood[0];
    const Value evidence = Sum(joint);
    return ScanResult{{joint / evidence}, {Log(evidence)}};
  };
  const Value prior = p.graph.Full({8}, 0.125, kFloat64);
  return WithGradient(Sum(Scan({prior}, {Gather(emission, symbols)}, step).outputs[0]),
                      {transition, emission});
}

// The squared error of Lotka and Volterra's equations over 2,000 Runge-Kutta steps.
Values PredatorPrey(Problem& p) {
  const Value theta = p.Input("theta", {4}, 0.5, 1.5);
  const Value observed = p.Input("observed", {2000, 2}, 0.5, 1.5);
  const auto rates = [&](Value state) {
    const auto [a, b, c, d] = Unstack<4>(theta);
    const auto [prey, predators] = Unstack<2>(state);
    return Stack({prey * (a - b * predators), predators * (c * prey - d)});
  };
  const auto step = [&](const Values& state, const Values&) {
    const Value next = Rk4(rates, state[0], 0.01);
    return ScanResult{{next}, {next}};
  };
  const Value path = Scan({p.Vector({2, 1})}, {}, step, {.length = 2000}).outputs[0];
  return WithGradient(Sum(Square(path - observed)), {theta});
}

// A camera is a rotation vector, a translation, a focal length and two radial distortions.
Value Project(Problem& p, Value camera, Value point) {
  const Value rotation = Slice(camera, {.stop = 3});
  const auto [focal, k1, k2] = Unstack<3>(Slice(camera, {.start = 6}));
  const Value angle = Sqrt(Sum(Square(rotation)));
  const Value cross = Skew(p, rotation / angle);
  const Value side = MatMul(cross, point);
  const Value seen = point + Sin(angle) * side + (1 - Cos(angle)) * MatMul(cross, side) +
                     Slice(camera, {.start = 3, .stop = 6});
  const Value image = Slice(seen, {.stop = 2}) / Select(seen, 0, 2);
  const Value r2 = Sum(Square(image));
  return focal * (1 + r2 * (k1 + k2 * r2)) * image;
}

// Bundle adjustment: each observation's residual, and its Jacobian by its camera and its point.
Values Reprojection(Problem& p) {
  const Value cameras = p.Input("cameras", {50, 9}, 0.5, 1);
  const Value points = p.Input("points", {2000, 3}, -0.2, 0.2);
  const Value camera_of = p.Indices("camera_of", {10'000}, 50);
  const Value point_of = p.Indices("point_of", {10'000}, 2000);
  const Value pixels = p.Input("pixels", {10'000, 2});
  return Vmap({Gather(cameras, camera_of), Gather(points, point_of), pixels}, [&](const Values& x) {
    const Value residual = Project(p, x[0], x[1]) - x[2];
    return Values{residual, Jacobian(residual, x[0]), Jacobian(residual, x[1])};
  });
}

// The log-likelihood of 8 Gaussians with diagonal covariances, less a constant.
Values Mixture(Problem& p) {
  const Value logits = p.Input("logits", {8});
  const Value means = p.Input("means", {8, 4});
  const Value log_scales = p.Input("log_scales", {8, 4}, -1, 0);
  const Value points = p.Input("points", {10'000, 4});
  const Value z = (Unsqueeze(points, 1) - means) * Exp(-log_scales);
  const Value log_joint =
      LogSoftmax(logits) - Sum(log_scales, {.axes = {1}}) - 0.5 * Sum(Square(z), {.axes = {2}});
  return WithGradient(Sum(LogSumExp(log_joint, {.axes = {1}})), {logits, means, log_scales});
}

// The objective of k-means.
Values Centres(Problem& p) {
  const Value centres = p.Input("centres", {16, 3});
  const Value points = p.Input("points", {20'000, 3});
  const Value distances = Sum(Square(Unsqueeze(points, 1) - centres), {.axes = {2}});
  return WithGradient(Sum(Min(distances, {.axes = {1}})), {centres});
}

// The squared residual of the steady Allen-Cahn equation inside a grid.
Values Stencil(Problem& p) {
  const Value u = p.Input("u", {256, 256});
  const auto at = [&](int row, int column) {
    return Narrow(Narrow(u, 0, 1 + row, 254), 1, 1 + column, 254);
  };
  const Value centre = at(0, 0);
  const Value laplacian = at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1) - 4 * centre;
  return WithGradient(Sum(Square(laplacian + centre * (1 - Square(centre)))), {u});
}

// The softened potential of 512 bodies, whose gradient is their forces.
Values Gravity(Problem& p) {
  const Value positions = p.Input("positions", {512, 3});
  const Value masses = p.Input("masses", {512}, 0.5, 1.5);
  const Value r2 = Sum(Square(Unsqueeze(positions, 1) - positions), {.axes = {2}});
  return WithGradient(-0.5 * Sum(Unsqueeze(masses, 1) * masses / Sqrt(r2 + 0.01)), {positions});
}

// The energy of 343 atoms near a lattice in a periodic box, with a cutoff.
Values LennardJones(Problem& p) {
  constexpr int kSide = 7, kAtoms = kSide * kSide * kSide;
  constexpr double kSpacing = 1.1, kBox = kSide * kSpacing, kCutoff = 2.5;
  std::vector<double> sites;
  for (int atom = 0; atom < kAtoms; ++atom) {
    for (const int stride : {kSide * kSide, kSide, 1}) sites.push_back(atom / stride % kSide);
  }
  const Value displacements = p.Input("displacements", {kAtoms, 3}, -0.1, 0.1);
  const Value positions = kSpacing * Reshape(p.Vector(sites), {kAtoms, 3}) + displacements;
  const Value offsets = Unsqueeze(positions, 1) - positions;
  const Value r2 = Sum(Square(offsets - kBox * Round(offsets / kBox)), {.axes = {2}});
  const Value near = And(r2 > 0, r2 < kCutoff * kCutoff);
  const Value attraction = Pow(Where(near, r2, 1), -3);
  return WithGradient(2 * Sum(Where(near, Square(attraction) - attraction, 0)), {displacements});
}

// The log-likelihood of a negative binomial regression with an intercept for each of 100 groups.
Values Counts(Problem& p) {
  const Value slopes = p.Input("slopes", {6}, -0.5, 0.5);
  const Value intercepts = p.Input("intercepts", {100}, 1, 2);
  const Value shape = p.Input("shape", {}, 2, 4);
  const Value features = p.Input("features", {10'000, 6});
  const Value groups = p.Indices("groups", {10'000}, 100);
  const Value counts = Cast(p.Indices("counts", {10'000}, 20), kFloat64);
  const Value log_mean = MatMul(features, slopes) + Gather(intercepts, groups);
  const Value terms = Lgamma(counts + shape) - Lgamma(shape) - Lgamma(counts + 1) +
                      shape * Log(shape) + counts * log_mean -
                      (counts + shape) * Log(shape + Exp(log_mean));
  return WithGradient(Sum(terms), {slopes, intercepts, shape});
}

// Data assimilation: the misfit after 400 upwind steps of Burgers' equation on a ring of 256 cells,
// and its gradient by the first state and the viscosity.
Values Burgers(Problem& p) {
  const Value start = p.Input("start", {256});
  const Value viscosity = p.Input("viscosity", {}, 0.2, 0.4);
  const Value observed = p.Input("observed", {256});
  const auto step = [&](const Values& state, const Values&) {
    const Value u = state[0];
    const Value behind = u - Concat({Slice(u, {.start = -1}), Slice(u, {.stop = -1})}, 0);
    const Value ahead = Concat({Slice(u, {.start = 1}), Slice(u, {.stop = 1})}, 0) - u;
    return ScanResult{{u + 0.2 * (viscosity * (ahead - behind) - u * Where(u > 0, behind, ahead))}};
  };
  const Value end = Scan({start}, {}, step, {.length = 400}).carries[0];
  return WithGradient(Sum(Square(end - observed)), {start, viscosity});
}

// The Poisson likelihood of 200 days' cases under an SEIR model with 8 age groups.
Values Epidemic(Problem& p) {
  const Value contacts = p.Input("contacts", {8, 8}, 0.01, 0.07);
  const Value rates = p.Input("rates", {2}, 0.1, 0.3);
  const Value cases = p.Input("cases", {200, 8}, 0, 0.01);
  const auto step = [&](const Values& groups, const Values&) {
    const auto [onset, recovery] = Unstack<2>(rates);
    const Value exposed = groups[0] * (1 - Exp(-MatMul(contacts, groups[2])));
    const Value ill = onset * groups[1];
    return ScanResult{
        {groups[0] - exposed, groups[1] + exposed - ill, groups[2] + ill - recovery * groups[2]},
        {ill}};
  };
  const Value few = p.graph.Full({8}, 0.001, kFloat64);
  const Value expected = Scan({1 - 2 * few, few, few}, {}, step, {.length = 200}).outputs[0];
  return WithGradient(Sum(expected - cases * Log(expected)), {contacts, rates});
}

// Item response theory: 100,000 answers by 2,000 people to 200 questions.
Values Answers(Problem& p) {
  const Value ability = p.Input("ability", {2000});
  const Value difficulty = p.Input("difficulty", {200});
  const Value sharpness = p.Input("sharpness", {200}, 0.5, 2);
  const Value person = p.Indices("person", {100'000}, 2000);
  const Value question = p.Indices("question", {100'000}, 200);
  const Value right = Cast(p.Indices("right", {100'000}, 2), kFloat64);
  const Value logits =
      Gather(sharpness, question) * (Gather(ability, person) - Gather(difficulty, question));
  return WithGradient(Sum(Softplus(logits) - right * logits), {ability, difficulty, sharpness});
}

// How far 32 coupled oscillators are from given phases after 100 steps.
Values Oscillators(Problem& p) {
  const Value coupling = p.Input("coupling", {32, 32}, 0, 0.1);
  const Value frequencies = p.Input("frequencies", {32});
  const Value start = p.Input("start", {32}, -3, 3);
  const auto step = [&](const Values& phases, const Values&) {
    const Value pull = Sum(coupling * Sin(phases[0] - Unsqueeze(phases[0], 1)), {.axes = {1}});
    return ScanResult{{phases[0] + 0.05 * (frequencies + pull)}};
  };
  const Value end = Scan({start}, {}, step, {.length = 100}).carries[0];
  return WithGradient(Sum(1 - Cos(end - start)), {coupling, frequencies});
}

// The elastic energy of 20,000 triangles.
Values Membrane(Problem& p) {
  const Value points = p.Input("points", {10'000, 2});
  const Value corners = Reshape(p.Indices("corners", {60'000}, 10'000), {20'000, 3});
  const Value rest = p.Input("rest", {20'000, 2, 2});
  const Value at = Gather(points, corners);
  const Value edges = Slice(at, {.axis = 1, .start = 1}) - Slice(at, {.axis = 1, .stop = 1});
  const Value deformation = MatMul(rest, edges);
  const Value stretch = Sum(Square(deformation), {.axes = {1, 2}});
  return WithGradient(Sum(stretch - Log1p(stretch) + 5 * Square(Determinant(deformation) - 1)),
                      {points});
}

// The errors of Black-Scholes prices under a volatility smile with 5 parameters, for 5,000 quotes,
// and their Jacobian.
Values Smile(Problem& p) {
  const Value theta = p.Input("theta", {5}, 0.1, 0.4);
  const Value strikes = p.Input("strikes", {5000}, 0.7, 1.4);
  const Value years = p.Input("years", {5000}, 0.1, 2);
  const Value quotes = p.Input("quotes", {5000}, 0, 0.3);
  const auto [level, slope, skew, centre, width] = Unstack<5>(theta);
  const Value k = Log(strikes) - centre;
  const Value deviation = Sqrt(years * (level + slope * (skew * k + Sqrt(k * k + width * width))));
  const Value d = deviation / 2 - Log(strikes) / deviation;
  const auto normal = [](Value x) { return 0.5 * Erfc(-x / std::numbers::sqrt2); };
  const Value errors = normal(d) - strikes * normal(d - deviation) - quotes;
  return {errors, Jacobian(errors, theta)};
}

}  // namespace

void RegisterScience(const Settings& settings) {
  const auto add = [&](const std::string& name, Values (*build)(Problem&)) {
    RegisterProblem(settings, "science/" + name, Through::kRunInto, build);
  };
  add("recurrence", Recurrence);
  add("springs", Springs);
  add("garch", Garch);
  add("hidden_markov", HiddenMarkov);
  add("predator_prey", PredatorPrey);
  add("reprojection", Reprojection);
  add("mixture", Mixture);
  add("centres", Centres);
  add("stencil", Stencil);
  add("gravity", Gravity);
  add("lennard_jones", LennardJones);
  add("counts", Counts);
  add("burgers", Burgers);
  add("epidemic", Epidemic);
  add("answers", Answers);
  add("oscillators", Oscillators);
  add("membrane", Membrane);
  add("smile", Smile);
}

}  // namespace pullback::bench
