#include <zip.h>

#include "support/testing.h"

namespace pullback {
namespace {

Graph WithLimits(const Limits& limits) { return Graph(State(), StandardOps(), limits); }

auto IsOver(const std::string& limit) { return FailsWith("the limit \"" + limit + "\""); }

Value Nested(Value x, int depth) {
  if (depth == 0) return x + 1;
  return Cond(x < 1, [&] { return Values{Nested(x, depth - 1)}; }, [&] { return Values{x}; })[0];
}

TEST(Limits, RankCanBeRaised) {
  Graph usual;
  usual.Input("x", kFloat32, Shape(33, 1));
  EXPECT_THAT(usual.status(), IsOver("rank"));
  Graph raised = WithLimits({.rank = 40});
  EXPECT_EQ(Compute(raised, {Exp(raised.Parameter("x", Shape(40, 1), Zeros()))})[0].item(), 1);
}

TEST(Limits, TheDeepestNestingSavesLoadsAndRuns) {
  const TempFolder folder;
  Graph graph;
  const Value x = graph.Parameter("x", {}, Zeros());
  graph.Output("y", Nested(x, 64));
  for (const char* name : {"deep.pb", "deep.pbtxt"}) {
    Ok(Save(graph, folder / name));
    EXPECT_EQ(Ok(Ok(CompileOutputs(Ok(Load(folder / name)))).Run())[0].item(), 1);
    EXPECT_THAT(Load(folder / name, {.limits = {.nesting = 63}}), IsOver("nesting"));
  }
  Nested(x, 65);
  EXPECT_THAT(graph.status(), IsOver("nesting"));
}

TEST(Limits, NodesAreCounted) {
  Graph graph = WithLimits({.nodes = 100});
  Value x = graph.Input("x", kFloat32, {});
  for (int i = 0; i < 100; ++i) x = Sin(x);
  EXPECT_THAT(graph.status(), IsOver("nodes"));
}

TEST(Limits, ASmallFileCannotAskForTerabytes) {
  const TempFolder folder;
  const auto load = [&](const std::string& entries) {
    return Load(folder.Write("huge.pbtxt", "format_version: 1 graph {" + entries + "}"));
  };
  EXPECT_THAT(load(R"(parameter { name: "w" shape: "1000000, 1000000" initializer: HE_NORMAL })"),
              IsOver("memory_bytes"));

  const std::string square = R"(
      parameter { name: "w" shape: "1000000, 1" initializer: ZEROS }
      node { name: "t" op: "Transpose" input: "w" }
      node { name: "square" op: "Add" input: ["w", "t"] }
      node { name: "product" op: "MatMul" input: ["square", "square"] }
      node { name: "sum" op: "Sum" input: "product" })";
  EXPECT_THAT(CompileOutputs(Ok(load(square + R"(output { name: "sum" })"))),
              IsOver("memory_bytes"));
  EXPECT_THAT(Ok(CompileOutputs(Ok(load(square + R"(output { name: "square" })")))).Run(),
              IsOver("memory_bytes"));
}

TEST(Limits, AFailedAllocationIsAStatus) {
  Graph graph = WithLimits({.memory_bytes = std::numeric_limits<int64_t>::max()});
  graph.Parameter("w", {1 << 22, 1 << 22}, Zeros(), kFloat64);
  EXPECT_EQ(graph.status().code(), absl::StatusCode::kResourceExhausted);
}

TEST(Limits, AnArchiveOfZerosLoadsUnlessTheyAreLowered) {
  const TempFolder folder;
  Ok(SaveNpy(Tensor(kFloat32, {1 << 20}), folder / "zeros.npy"));
  zip_t* archive = zip_open((folder / "zeros.npz").c_str(), ZIP_CREATE, nullptr);
  zip_file_add(archive, "zeros.npy",
               zip_source_file(archive, (folder / "zeros.npy").c_str(), 0, -1), 0);
  ASSERT_EQ(zip_close(archive), 0);
  EXPECT_EQ(Ok(LoadNpz(folder / "zeros.npz")).at("zeros").size(), 1 << 20);
  EXPECT_THAT(LoadNpz(folder / "zeros.npz", {.archive_expansion = 100}),
              IsOver("archive_expansion"));
  EXPECT_THAT(LoadNpz(folder / "zeros.npz", {.memory_bytes = 1 << 20}), IsOver("memory_bytes"));
}

}  // namespace
}  // namespace pullback
