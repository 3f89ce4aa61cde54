#include "support/testing.h"

namespace pullback {
namespace {

TEST(LiteralsInAFile, KeepTheirPrecisionUntilTheyMeetADType) {
  const TempFolder folder;
  const Graph graph = Ok(Load(folder.Write("g.pbtxt", R"(
      format_version: 1
      graph {
        input { name: "x" shape: "2" dtype: FLOAT64 }
        node { name: "positive" op: "Greater" input: ["x", "0"] }
        node { name: "chosen" op: "Where" input: ["positive", "0.1", "0.2"] }
        node { name: "cast" op: "Cast" input: "chosen" attr { name: "dtype" dtype: FLOAT64 } }
        node { name: "product" op: "Mul" input: ["chosen", "x"] }
        output { name: "cast" }
        output { name: "product" }
      })")));
  Ok(Save(graph, folder / "again.pb"));
  const Graph again = Ok(Load(folder / "again.pb"));
  for (const Graph* loaded : {&graph, &again}) {
    const std::vector<Tensor> results =
        Ok(Ok(CompileOutputs(*loaded)).Run({{"x", MakeTensor({2}, {1, -1}, kFloat64)}}));
    EXPECT_TRUE(Near(results[0], {0.1, 0.2}, 0));
    EXPECT_TRUE(Near(results[1], {0.1, -0.2}, 0));
  }
}

}  // namespace
}  // namespace pullback
