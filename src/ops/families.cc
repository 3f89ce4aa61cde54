#include "ops/families.h"

#include <array>

#include "ops/equation_families.h"
#include "ops/nn/adapters.h"
#include "ops/report.h"
#include "pullback/graph.h"

namespace pullback {

std::span<const internal::Family> internal::Families() {
  static constexpr auto kFamilies = std::to_array<Family>({
      {"Leaves", RegisterLeaves},
      {"Identity and state", RegisterIdentity},
      {"Printing", RegisterPrint},
      {"Failing with a number", RegisterReport},
      {"Arithmetic", RegisterArithmetic},
      {"Rounding and casts", RegisterRounding},
      {"Comparisons and logic", RegisterLogic},
      {"Elementary and special functions", RegisterMath},
      {"Functions of statistics", RegisterSpecial},
      {"Incomplete gamma and beta functions", RegisterIncomplete},
      {"Log densities", RegisterDensities},
      {"Activations", RegisterActivations},
      {"Reductions", RegisterReduce},
      {"Norms and distances", RegisterDistance},
      {"Searching and sorting", RegisterSearch},
      {"Running sums and products", RegisterCumulative},
      {"Shapes", RegisterShape},
      {"Slices", RegisterSlice},
      {"Windows", RegisterWindows},
      {"Joining and padding", RegisterJoin},
      {"Gather and scatter", RegisterIndex},
      {"Matrices", RegisterMatrix},
      {"Einsum", RegisterEinsum},
      {"Linear algebra", RegisterLinearAlgebra},
      {"Rotations", RegisterRotation},
      {"Interpolation", RegisterInterpolation},
      {"Fourier transforms", RegisterFourier},
      {"Convolution", RegisterConvolution},
      {"Pooling and resizing", RegisterPooling},
      {"Normalization", RegisterNormalization},
      {"Embedding and attention", RegisterAttention},
      {"Adapters", RegisterAdapters},
      {"Random values", RegisterRandom},
      {"Gamma, beta and Dirichlet draws", RegisterGammaDraws},
      {"Dropout", RegisterDropout},
      {"Loss reduction", RegisterLossReduction},
      {"Losses", RegisterLosses},
      {"Optimizer updates", RegisterOptimizerUpdates},
      {"Scan", RegisterScan},
      {"Cond", RegisterCond},
      {"While", RegisterWhile},
      {"Checkpoints", RegisterCheckpoint},
      {"Custom gradients", RegisterCustom},
      {"Roots and linear systems", RegisterImplicit},
      {"Differential equations", RegisterOdeint},
      {"Selection in derivatives", RegisterHiding},
  });
  return kFamilies;
}

std::shared_ptr<const OpRegistry> StandardOps() {
  static const std::shared_ptr<const OpRegistry> kOps = [] {
    auto ops = std::make_shared<OpRegistry>();
    for (const internal::Family& family : internal::Families()) family.add_to(*ops);
    return ops;
  }();
  return kOps;
}

}  // namespace pullback
