// Seeded random graphs as C, at sizes on both sides of where loops take over.
#include "support/random_graph.h"

#include "codegen/c/built_c.h"
#include "support/exact_graph.h"
#include "support/seeds.h"

namespace pullback {
namespace {

void ExpectExactGraphsMatch(uint64_t count, const ExactOptions& options) {
  for (const uint64_t seed : Seeds(count)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    ExactGraph exact(seed, options);
    Values outputs = exact.outputs;
    outputs[0] = exact.updating;
    DeclareOutputs(exact.graph, outputs);
    ExpectLikeTheLibrary(BuiltC(exact.graph, {.training = true}, kTrapping), exact.graph,
                         exact.feeds, options.derivatives ? 1e-6 : 0, 1, true);
  }
}

TEST(RandomGraphsAsC, OfAllDTypes) {
  ExpectExactGraphsMatch(8, {{2, 4, 16, 17, 33, 150}, {1, 2, 3, 5}});
}

TEST(RandomGraphsAsC, WithLoopsAndBranches) {
  ExpectExactGraphsMatch(8, {{1, 3, 8, 17, 40}, {1, 2, 3}, 4, true});
}

TEST(RandomGraphsAsC, WithDerivativesThatAreNotAllFinite) {
  ExpectExactGraphsMatch(6, {{2, 5, 9, 40}, {1, 2, 3}, 2, false, true});
}

TEST(RandomGraphsAsC, OfAnyOpsAndEmptyShapes) {
  for (const uint64_t seed : Seeds(20)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RandomGraph random(seed, {0, 1, 2, 2, 3, 3, 5, 7, 17, 35}, 3000, seed % 2 == 0,
                       {.control_flow = true, .convolutions = true, .state = true});
    DeclareOutputs(random.graph, random.WithGradients());
    const TempFolder folder;
    if (const absl::Status saved = Save(random.graph, folder / "model.c", {.training = true});
        !saved.ok()) {
      EXPECT_THAT(saved, FailsWith("cannot be written as C"));
      continue;
    }
    ExpectLikeTheLibrary(BuiltC(random.graph, {.training = true}), random.graph, random.feeds, 1e-7,
                         2, true);
  }
}

}  // namespace
}  // namespace pullback
