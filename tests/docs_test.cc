// Each page's code, which the build has extracted, as the body of one function.
#include <iostream>

#include "cuda/gpu_test.h"
#include "pullback/eigen.h"
#include "pullback/ops/decompositions.h"
#include "pullback/ops/distributions.h"
#include "pullback/ops/equations.h"
#include "pullback/ops/fourier.h"
#include "pullback/ops/interpolation.h"
#include "pullback/ops/matrix_functions.h"
#include "pullback/ops/sparse_matrix.h"
#include "pullback/ops/special.h"

#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"

namespace {

namespace pb = pullback;

absl::Status GuidePage() {
#include "docs/guide.inc"
  return absl::OkStatus();
}

absl::Status DerivativesPage() {
#include "docs/derivatives.inc"
  return absl::OkStatus();
}

absl::Status EquationsPage() {
#include "docs/equations.inc"
  return absl::OkStatus();
}

absl::Status RotationsPage() {
#include "docs/rotations.inc"
  return absl::OkStatus();
}

absl::Status LinearAlgebraPage() {
#include "docs/linear_algebra.inc"
  return absl::OkStatus();
}

absl::Status StatisticsPage() {
#include "docs/statistics.inc"
  return absl::OkStatus();
}

absl::Status TrainingPage() {
#include "docs/training.inc"
  return absl::OkStatus();
}

absl::Status FineTuningPage() {
#include "docs/fine-tuning.inc"
  return absl::OkStatus();
}

absl::Status OnnxPage() {
#include "docs/onnx.inc"
  return absl::OkStatus();
}

absl::Status PrecisionPage() {
#include "docs/precision.inc"
  return absl::OkStatus();
}

absl::Status GeneratedCPage() {
#include "docs/generated_c.inc"
  return absl::OkStatus();
}

absl::Status LimitsPage() {
#include "docs/limits.inc"
  return absl::OkStatus();
}

absl::Status CudaPage() {
#include "docs/cuda.inc"
#include "paths.h"
  return absl::OkStatus();
}

// Runs it in a folder that has the model which the pages load.
absl::Status InNewFolder(absl::Status (*page)()) {
  const pb::TempFolder folder;
  pb::Graph graph;
  graph.Output("logits",
               pb::layers::Dense("dense", graph.Input("image", pb::kFloat32, {"batch", 4}), 3));
  pb::Ok(Save(graph, folder / "model.onnx"));
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder / "");
  absl::Status status = page();
  std::filesystem::current_path(before);
  return status;
}

TEST(Docs, TheirCodeRuns) {
  for (const auto page :
       {GuidePage, DerivativesPage, EquationsPage, LinearAlgebraPage, RotationsPage, StatisticsPage,
        TrainingPage, OnnxPage, FineTuningPage, PrecisionPage, GeneratedCPage, LimitsPage}) {
    EXPECT_EQ(InNewFolder(page), absl::OkStatus());
  }
}

TEST(Docs, TheReadmeShowsTheExamples) {
  const std::string readme = pb::ReadWholeFile(PULLBACK_SOURCE_DIR "/README.md");
  EXPECT_THAT(readme,
              testing::HasSubstr(pb::ReadWholeFile(PULLBACK_SOURCE_DIR "/examples/quickstart.cc")));
  EXPECT_THAT(readme,
              testing::HasSubstr(pb::ReadWholeFile(PULLBACK_SOURCE_DIR "/examples/linearize.cc")));
}

using CudaDocs = pb::GpuTest;

TEST_F(CudaDocs, TheirCodeRuns) { EXPECT_EQ(InNewFolder(CudaPage), absl::OkStatus()); }

}  // namespace
