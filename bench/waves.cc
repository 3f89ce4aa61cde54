// A wave on a grid of 128 × 128 points, in three ways of writing its step. peers/waves.py has each
// in JAX.
#include "problem.h"

namespace pullback::bench {
namespace {

using Step = Value (*)(Value u, Value before, Value speed);

// All but the border, shifted.
Value Inside(Value u, int row = 0, int column = 0) {
  return Narrow(Narrow(u, 0, 1 + row, u.dim(0) - 2), 1, 1 + column, u.dim(1) - 2);
}

Value Laplacian(Value u) {
  return Inside(u, -1, 0) + Inside(u, 1, 0) + Inside(u, 0, -1) + Inside(u, 0, 1) - 4 * Inside(u);
}

Value PadField(Value u, Value before, Value speed) {
  return 2 * u - before + Square(speed) * Laplacian(Pad(u, {1, 1}, {1, 1}));
}

Value PadLaplacian(Value u, Value before, Value speed) {
  return 2 * u - before + Square(speed) * Pad(Laplacian(u), {1, 1}, {1, 1});
}

Value UpdateInside(Value u, Value before, Value speed) {
  const Value inside = 2 * Inside(u) - Inside(before) + Square(Inside(speed)) * Laplacian(u);
  const Value rows =
      UpdateSlice(u[{.start = 1, .stop = -1}], inside, {.axis = 1, .start = 1, .stop = -1});
  return UpdateSlice(u, rows, {.start = 1, .stop = -1});
}

// The misfit after 500 steps, and its gradient by the speeds and the first field.
template <Step kStep>
Values Wave(Problem& p) {
  const Value speed = p.Input("speed", {128, 128}, 0.3, 0.5);
  const Value start = p.Input("start", {128, 128});
  const Value observed = p.Input("observed", {128, 128});
  const auto step = [&](const Values& u, const Values&) {
    return ScanResult{{kStep(u[0], u[1], speed), u[0]}};
  };
  const Value end = Scan({start, start}, {}, step, {.length = 500}).carries[0];
  return WithGradient(Sum(Square(end - observed)), {speed, start});
}

}  // namespace

void RegisterWaves(const Settings& settings) {
  RegisterProblem(settings, "solvers/wave_pad_field", Through::kRunInto, Wave<PadField>);
  RegisterProblem(settings, "solvers/wave_pad_laplacian", Through::kRunInto, Wave<PadLaplacian>);
  RegisterProblem(settings, "solvers/wave_update_inside", Through::kRunInto, Wave<UpdateInside>);
}

}  // namespace pullback::bench
