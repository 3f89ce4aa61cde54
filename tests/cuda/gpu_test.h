// The tests named Cuda* run on a GPU, or on the simulator where the loader finds that in its place.
#pragma once

#include <dlfcn.h>

#include "support/testing.h"

namespace pullback {

inline CompileOptions OnGpu(CompileOptions options = {}) {
  options.device = "cuda";
  return options;
}

class GpuTest : public GraphTest {
 protected:
  void SetUp() override {
    Graph probe;
    const absl::Status status =
        Compile(probe, {probe.Input("x", kFloat32, {"n"})}, OnGpu()).status();
    if (!status.ok() && Counter() == nullptr) GTEST_SKIP() << "no GPU: " << status.message();
    Ok(status);
  }

  // How often the simulator has seen an event. Null on a real GPU.
  using Count = int64_t (*)(const char* event);
  static Count Counter() {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    return driver == nullptr ? nullptr : reinterpret_cast<Count>(dlsym(driver, "SimulatorCount"));
  }

  // Both sides make the same draws.
  static void ExpectLikeCpu(const Graph& on, const Values& outputs, Feeds feeds = {},
                            double tolerance = 1e-5, bool fuse = true) {
    on.state().set_step(0);
    const std::vector<Tensor> expected = Compute(on, outputs, feeds, {.training = true});
    on.state().set_step(0);
    const std::vector<Tensor> actual =
        Compute(on, outputs, feeds, OnGpu({.training = true, .fuse = fuse}));
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(actual[i].shape(), expected[i].shape());
      EXPECT_TRUE(Near(actual[i], expected[i].ToDoubles(), tolerance)) << "output " << i;
    }
  }
};

}  // namespace pullback
