#include "support/testing.h"

namespace pullback {
namespace {

using testing::ElementsAre;

std::vector<std::string> NamesOf(const std::vector<NamedValue>& values) {
  std::vector<std::string> names;
  for (const NamedValue& value : values) names.push_back(value.name);
  return names;
}

// With both layouts of a weight, a layer that is called twice, and a head tied to the embedding.
Graph LanguageModel() {
  Graph graph;
  const auto weights = [&](const char* name, const Shape& shape) {
    return graph.Parameter(name, shape, Normal(0, 0.5));
  };
  const Value table = weights("embed.weight", {7, 4});
  const Value up = weights("layers.1.up.weight", {6, 4});
  const Value bias = weights("layers.1.up.bias", {6});
  const Value down = weights("layers.10.down.weight", {6, 4});
  Value x = Embedding(table, graph.Input("ids", kInt64, {"batch", 3}));
  for (int i = 0; i < 2; ++i) x += MatMul(Tanh(MatMul(x, Transpose(up)) + bias), down);
  const Value head = graph.Name("head.weight", table);
  graph.Output("logits", MatMul(graph.Name("hidden", x), head, {.transpose_b = true}));
  return graph;
}

class Lora : public testing::Test {
 protected:
  Numbers LogitsOf(const Graph& graph) const {
    return Ok(Ok(CompileOutputs(graph)).Run({{"ids", ids}}))[0].ToDoubles();
  }

  // The loss after the last step over that before the first.
  double Tune(const Graph& model) const {
    Graph graph(model.state());
    const Value x = graph.Input("ids", kInt64, {"batch", 3});
    const Value logits = CallGraph(graph, model, {{"ids", x}}, {"logits"})[0];
    const std::vector<TrainReport> reports =
        Ok(Train(graph, {{SparseSoftmaxCrossEntropy(logits, 6 - x), Adam{0.05}}},
                 Ok(TensorDataset({{"ids", ids}})), {.epochs = 30, .show_progress = false}));
    return reports.back().scores.at("loss") / reports.front().scores.at("loss");
  }

  const Graph base = LanguageModel();
  const Tensor ids = MakeTensor({2, 3}, {0, 1, 2, 4, 5, 6}, kInt64);
  const Numbers before = LogitsOf(base);
  TempFolder folder;
};

TEST_F(Lora, PatternsMatchWholePartsOrElseTheStart) {
  const auto count = [&](const char* pattern) {
    return Ok(base.ParametersMatching({pattern})).size();
  };
  EXPECT_EQ(count("layers.1"), 2);
  EXPECT_EQ(count("layers.*.weight"), 2);
  EXPECT_EQ(count("up"), 2);
  EXPECT_EQ(count("lay"), 3);
  EXPECT_EQ(Ok(base.ParametersMatching({"head", "embed"})).size(), 1);
  EXPECT_THAT(base.ParametersMatching({"own"}), FailsWith("no parameter's name matches \"own\""));
  EXPECT_THAT(NamesOf(base.named_values()), ElementsAre("head.weight", "hidden"));
}

TEST_F(Lora, StartsAsTheModelAndTrainsOnlyTheAdapters) {
  const Graph adapted = Ok(AddLora(base, {.rank = 2}));
  EXPECT_THAT(NamesOf(adapted.parameters()),
              ElementsAre("layers.1.up.lora_A.weight", "layers.1.up.lora_B.weight",
                          "layers.10.down.lora_A.weight", "layers.10.down.lora_B.weight"));
  EXPECT_TRUE(Near(LogitsOf(adapted), before));
  EXPECT_LT(Tune(adapted), 0.5);
  EXPECT_EQ(LogitsOf(base), before);
}

TEST_F(Lora, MergingAddsTheScaledProductToTheWeights) {
  const Graph adapted = Ok(AddLora(base, {.targets = {"down"}, .rank = 1, .alpha = 3}));
  Ok(adapted.state().Set("layers.10.down.lora_A.weight", MakeTensor({1, 6}, {0, 2, 0, 0, 0, 0})));
  Ok(adapted.state().Set("layers.10.down.lora_B.weight", MakeTensor({4, 1}, {0, 0, 5, 0})));
  Numbers expected = Ok(base.state().Get("layers.10.down.weight")).ToDoubles();
  expected[1 * 4 + 2] += 3 * 2 * 5;
  EXPECT_TRUE(Near(Ok(Ok(MergeLora(adapted)).state().Get("layers.10.down.weight")), expected));
}

TEST_F(Lora, AMergedGraphIsTheModelAgainEvenAfterAFile) {
  Graph adapted = Ok(AddLora(base, {.rank = 2, .alpha = 4, .dropout = 0.1, .trained = {"bias"}}));
  Tune(adapted);
  Minimize(Sum(Ok(adapted.Find("hidden"))), Adam());
  Ok(Save(adapted, folder / "adapted.pb"));
  const Graph merged = Ok(MergeLora(Ok(Load(folder / "adapted.pb"))));
  EXPECT_TRUE(Near(LogitsOf(merged), LogitsOf(adapted), 1e-4));
  EXPECT_THAT(NamesOf(merged.parameters()),
              testing::UnorderedElementsAreArray(NamesOf(base.parameters())));
  EXPECT_THAT(merged.variables(), testing::IsEmpty());
  Ok(Save(merged, folder / "merged.onnx"));
  EXPECT_TRUE(Near(LogitsOf(Ok(Load(folder / "merged.onnx"))), LogitsOf(adapted), 1e-4));
}

TEST_F(Lora, AdaptersAreSavedAloneAndLoadOntoAFreshModel) {
  const Graph adapted =
      Ok(AddLora(base, {.targets = {"up"}, .rank = 2, .alpha = 5, .trained = {"bias"}}));
  Tune(adapted);
  Ok(SaveLora(adapted, folder / "a"));
  EXPECT_EQ(Ok(LoadSafetensors(folder / "a/adapter_model.safetensors")).size(), 3);
  EXPECT_EQ(LogitsOf(Ok(LoadLora(LanguageModel(), folder / "a"))), LogitsOf(adapted));
  EXPECT_THAT(LoadLora(Graph(), folder / "a"),
              FailsWith("the graph has no weights \"layers.1.up."));

  const auto with_settings = [&](const std::string& more) {
    folder.Write("a/adapter_config.json",
                 R"({"peft_type": "LORA", "lora_alpha": 5, )" + more + "}");
    return LoadLora(LanguageModel(), folder / "a").status();
  };
  EXPECT_EQ(with_settings(R"("r": 2, "use_dora": false, "rank_pattern": {})"), absl::OkStatus());
  EXPECT_THAT(with_settings(R"("r": 2, "use_dora": true)"),
              FailsWith("\"use_dora\" is not supported"));
  EXPECT_THAT(with_settings(R"("r": 3)"), FailsWith("not half of an adapter of rank 3"));
}

TEST_F(Lora, RefusesWhatItCouldNotMerge) {
  EXPECT_THAT(
      AddLora(base, {.targets = {"head"}}),
      testing::AllOf(FailsWith("\"embed.weight\" cannot be adapted"), FailsWith("Embedding")));
  EXPECT_THAT(AddLora(base, {.targets = {"bias"}}), FailsWith("\"bias\" matches no matrix"));
  EXPECT_THAT(AddLora(base, {.rank = 0}), FailsWith("must be positive"));
  EXPECT_THAT(AddLora(Ok(AddLora(base))), FailsWith("has adapters already"));
  EXPECT_THAT(MergeLora(base), FailsWith("has no adapters"));
}

}  // namespace
}  // namespace pullback
