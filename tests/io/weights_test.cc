#include "support/archives.h"

namespace pullback {
namespace {

class Weights : public GraphTest {
 protected:
  Tensor Held(const std::string& name) { return Ok(graph.state().Get(name)); }

  Value w = graph.Parameter("w", {2}, Ones());
  Value count = graph.Variable("layer/count", {}, Zeros(), kInt64);
  TempFolder folder;
};

TEST_F(Weights, SurviveBothFormatsWithoutTheOptimizersOwn) {
  Minimize(Sum(w), Adam());
  for (const char* name : {"w.safetensors", "w.npz"}) {
    Ok(graph.state().Set("w", Tensor::Vector({3.0F, 4.0F})));
    Ok(SaveWeights(graph, folder / name));
    Ok(graph.state().Set("w", Tensor::Vector({0.0F, 0.0F})));
    Ok(LoadWeights(graph, folder / name));
    EXPECT_TRUE(Near(Held("w"), {3, 4}));
  }
  EXPECT_EQ(Ok(LoadSafetensors(folder / "w.safetensors")).size(), 2);
}

TEST_F(Weights, AMismatchListsEveryNameAndChangesNothing) {
  graph.Parameter("b", {}, Zeros());
  Ok(SaveSafetensors(
      {{"w", MakeTensor({3}, {1, 2, 3})}, {"b", Tensor::Scalar(5.0)}, {"odd", Tensor()}},
      folder / "w.safetensors"));
  EXPECT_THAT(
      LoadWeights(graph, folder / "w.safetensors"),
      FailsWith("extra: odd; misshapen: w (float32[3], not float32[2]); missing: layer/count"));
  EXPECT_EQ(Held("b").item(), 0);
}

TEST_F(Weights, AnArrayOfAnotherDTypeMattersOnlyIfItIsWanted) {
  const LoadWeightsOptions lenient = {.allow_missing = true, .allow_extra = true};
  Ok(SaveNpy(MakeTensor({2}, {7, 8}), folder / "w.npy"));
  WriteZip(folder / "a.npz",
           {{"w.NPY", ReadWholeFile(folder / "w.npy")}, {"note.npy", NpyOf("<U1", 4)}});
  Ok(LoadWeights(graph, folder / "a.npz", lenient));
  EXPECT_TRUE(Near(Held("w"), {7, 8}));
  EXPECT_THAT(LoadWeights(graph, folder / "a.npz"), FailsWith("extra: note"));
  EXPECT_THAT(LoadNpz(folder / "a.npz"), FailsWith("a.npz: array \"note\": the dtype '<U1'"));

  const auto with_uint16 = [&](const std::string& name) {
    Ok(SaveSafetensors({{name, Tensor(kFloat16, {2})}}, folder / "a.safetensors"));
    std::string bytes = ReadWholeFile(folder / "a.safetensors");
    return folder.Write("a.safetensors", bytes.replace(bytes.find("F16"), 3, "U16"));
  };
  Ok(LoadWeights(graph, with_uint16("ids"), lenient));
  EXPECT_THAT(LoadWeights(graph, with_uint16("w"), lenient),
              FailsWith("a.safetensors: tensor \"w\": the dtype U16 is not supported"));
  EXPECT_THAT(LoadSafetensors(with_uint16("ids")), FailsWith("U16 is not supported"));
}

TEST_F(Weights, OneArrayGoesByItsFileNameInAnyFloatDType) {
  Ok(SaveNpy(MakeTensor({2}, {7, 8}, kFloat16), folder / "w.npy"));
  Ok(LoadWeights(graph, folder / "w.npy"));
  EXPECT_TRUE(Near(Held("w"), {7, 8}));
}

class WeightsOfALanguageModel : public GraphTest {
 protected:
  WeightsOfALanguageModel() {
    graph.Name("head.weight", graph.Parameter("model.embed.weight", {2}, Zeros()));
    graph.Parameter("model.norm.weight", {}, Zeros());
  }

  // The embedding's first element afterwards. The file's tensors hold 1, 2 and so on.
  absl::StatusOr<double> From(const std::vector<std::string>& names,
                              const LoadWeightsOptions& options = {}) {
    NamedTensors tensors;
    for (double value = 1; const std::string& name : names) {
      tensors[name] =
          name.ends_with("norm.weight") ? MakeTensor({}, {value}) : MakeTensor({2}, {value, 0});
      ++value;
    }
    Ok(SaveSafetensors(tensors, folder / "w.safetensors"));
    const absl::Status status = LoadWeights(graph, folder / "w.safetensors", options);
    if (!status.ok()) return status;
    return Ok(graph.state().Get("model.embed.weight")).ToDoubles()[0];
  }

  TempFolder folder;
};

TEST_F(WeightsOfALanguageModel, MayHaveAPrefixOnEitherSide) {
  EXPECT_EQ(Ok(From({"embed.weight", "norm.weight"})), 1);
  EXPECT_EQ(Ok(From({"a.b.model.norm.weight", "a.b.model.embed.weight"})), 2);
  EXPECT_THAT(From({"a.model.norm.weight", "b.model.norm.weight"}, {.allow_missing = true}),
              FailsWith("extra: a.model.norm.weight, b.model.norm.weight"));
}

TEST_F(WeightsOfALanguageModel, AreTiedUnderAnyOfTheirNames) {
  EXPECT_EQ(Ok(From({"model.norm.weight", "head.weight"})), 2);
  EXPECT_EQ(Ok(From({"shared.weight", "model.norm.weight"})), 1);
  EXPECT_THAT(From({"one.weight", "other.weight", "model.norm.weight"}),
              FailsWith("missing: model.embed.weight"));
  EXPECT_THAT(From({"head.weight", "model.embed.weight", "model.norm.weight"}),
              FailsWith("differ, but the graph has one tensor for both"));
}

TEST_F(Weights, ASafetensorsFileThatIsCutShortAnywhereIsRefused) {
  Ok(SaveWeights(graph, folder / "w.safetensors"));
  const std::string whole = ReadWholeFile(folder / "w.safetensors");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(LoadSafetensors(folder.Write("cut.safetensors", whole.substr(0, size))),
                FailsWith("cut short"));
  }
  EXPECT_THAT(LoadWeights(graph, folder / "model.pt"), FailsWith("pickled files are refused"));
}

TEST_F(Weights, ASafetensorsSizeThatIsNoIntegerIsRefused) {
  Ok(SaveSafetensors({{"w", RandomTensor({1234}, 1)}}, folder / "w.safetensors"));
  const std::string whole = ReadWholeFile(folder / "w.safetensors");
  for (const char* size : {"1234", "4936"}) {
    const std::string changed = std::string(whole).replace(whole.find(size), 4, "1e99");
    EXPECT_THAT(LoadSafetensors(folder.Write("changed.safetensors", changed)),
                FailsWith("not an integer"));
  }
}

TEST_F(Weights, LargeTensorsFollowTheGraphInItsFile) {
  const Tensor big = RandomTensor({50, 50}, 1);
  graph.Output("y", graph.Parameter("big", big) + graph.Constant(big));
  Ok(Save(graph, folder / "g.pb"));
  EXPECT_TRUE(SameBits(Ok(Ok(CompileOutputs(Ok(Load(folder / "g.pb")))).Run()),
                       Ok(Ok(CompileOutputs(graph)).Run())));
  const std::string whole = ReadWholeFile(folder / "g.pb");
  for (const size_t lost : {size_t{1}, size_t{10'000}, size_t{10'003}}) {
    EXPECT_THAT(Load(folder.Write("cut.pb", whole.substr(0, whole.size() - lost))),
                FailsWith("cut short"));
  }
}

TEST_F(Weights, APackedCopyIsNeverStale) {
  const Value matrix = graph.Parameter("matrix", {40, 40}, Ones());
  const Value total =
      Sum(MatMul(graph.Input("x", kFloat32, {40, 40}), matrix, {.transpose_b = true}));
  const Program program = Ok(Compile(graph, {total}));
  const Tensor ones = MakeTensor({40, 40}, Numbers(1600, 1));
  const auto run = [&](const State* state = nullptr) {
    return Ok(program.Run({{"x", ones}}, {.state = state}))[0].item() / 64'000;
  };
  EXPECT_EQ(run(), 1);
  const State before = Ok(graph.state().Clone());
  Ok(graph.state().Set("matrix", MakeTensor({40, 40}, Numbers(1600, 3))));
  EXPECT_EQ(run(), 3);
  Ok(Ok(Compile(graph, {WithUpdates(w, {{matrix, matrix + 1}})})).Run());
  EXPECT_EQ(run(), 4);
  EXPECT_EQ(run(&before), 1);
  Ok(graph.state().BlendFrom(before, 0.5));
  EXPECT_EQ(run(), 2.5);
}

}  // namespace
}  // namespace pullback
