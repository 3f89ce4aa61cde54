#include <sys/wait.h>

#include <cstdlib>

#include "nlohmann/json.hpp"
#include "onnx/onnx_pb.h"
#include "paths.h"
#include "support/archives.h"

namespace pullback {
namespace {

using testing::HasSubstr;

class Command : public testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::copy_file(PULLBACK_SOURCE_DIR "/examples/regression.pbtxt",
                               folder / "g.pbtxt");
    Ok(SaveNpy(MakeTensor({2, 3}, {1, 2, 3, 4, 5, 6}, kFloat64), folder / "x.npy"));
    Ok(SaveNpz({{"y", MakeTensor({2}, {4, 1})}, {"other", Tensor()}}, folder / "data.npz"));
  }

  // Returns the exit status.
  int Call(const std::string& arguments) {
    const std::string line = "cd '" + (folder / "").string() + "' && '" PULLBACK_COMMAND "' " +
                             arguments + " >out.txt 2>err.txt";
    const int status = std::system(line.c_str());  // NOLINT(cert-env33-c, concurrency-mt-unsafe)
    out = ReadWholeFile(folder / "out.txt");
    err = ReadWholeFile(folder / "err.txt");
    return WEXITSTATUS(status);
  }

  TempFolder folder;
  std::string out;
  std::string err;
};

TEST_F(Command, RunPrintsTheOutputs) {
  EXPECT_EQ(Call("run --input x=x.npy g.pbtxt --inputs data.npz --threads 1"), 0) << err;
  EXPECT_EQ(out, "prediction: float32[2] [4.5, 9]\nloss: float32[] 11\n");
}

TEST_F(Command, RunsAndShowsAPlanOnCuda) {
  const int status = Call("run --input x=x.npy g.pbtxt --inputs data.npz --device cuda");
  if (status == 1 && err.find("CUDA") != std::string::npos) GTEST_SKIP() << "no GPU: " << err;
  EXPECT_EQ(out, "prediction: float32[2] [4.5, 9]\nloss: float32[] 11\n") << err;
  EXPECT_EQ(Call("inspect g.pbtxt --plan --device cuda"), 0) << err;
  EXPECT_THAT(out, HasSubstr("GPU"));
}

TEST_F(Command, TakesLimits) {
  EXPECT_EQ(Call("inspect g.pbtxt --limit-nodes 2"), 1);
  EXPECT_THAT(err, HasSubstr("the limit \"nodes\" is 2"));
  EXPECT_EQ(Call("bench g.pbtxt --dim batch=1000000000000"), 1);
  EXPECT_THAT(err, HasSubstr("the limit \"memory_bytes\""));
}

TEST_F(Command, GradSavesAGraphWhoseRunSavesTheGradients) {
  ASSERT_EQ(Call("grad g.pbtxt --of loss -o all.pb"), 0) << err;
  ASSERT_EQ(Call("grad all.pb --of loss --wrt x,y -o more.pbtxt"), 0) << err;
  ASSERT_EQ(Call("run more.pbtxt --input x=x.npy --inputs data.npz --out results.npz"), 0) << err;
  const NamedTensors results = Ok(LoadNpz(folder / "results.npz"));
  EXPECT_EQ(out, "");
  EXPECT_TRUE(Near(results.at("grad_w"), {6.5, 8.5, 10.5}));
  EXPECT_TRUE(Near(results.at("grad_b"), {2}));
  EXPECT_TRUE(Near(results.at("grad_y"), {-0.5, -1.5}));
}

TEST_F(Command, TrainingAndTheSeedReachDropout) {
  Graph graph;
  graph.Output("y", Dropout(graph.Full({40}, 1)));
  Ok(Save(graph, folder / "drop.pb"));
  const auto output_of = [&](const std::string& flags) {
    return Call("run drop.pb " + flags) == 0 ? out : err;
  };
  EXPECT_THAT(output_of(""), HasSubstr("[1, 1, 1"));
  EXPECT_EQ(output_of("--training --seed 1"), output_of("--training --seed 1"));
  EXPECT_NE(output_of("--training --seed 1"), output_of("--training --seed 2"));
}

TEST_F(Command, CheckPassesASmoothGraphAndFailsAtAJump) {
  EXPECT_EQ(Call("check g.pbtxt"), 0) << err;
  EXPECT_THAT(out, HasSubstr("gradient check passed"));
  Graph graph;
  graph.Output("y", Floor(graph.Parameter("w", {}, Ones())));
  Ok(Save(graph, folder / "jump.pb"));
  EXPECT_EQ(Call("check jump.pb"), 1);
  EXPECT_THAT(err, HasSubstr("FAILED"));
}

TEST_F(Command, InspectShowsTheInterfaceAndThePlan) {
  EXPECT_EQ(Call("inspect g.pbtxt --plan --dim batch=5000"), 0) << err;
  EXPECT_THAT(out, testing::AllOf(HasSubstr("input      x           float32  [batch, 3]"),
                                  HasSubstr("trainable values: 4"),
                                  HasSubstr("plan for batch=5000"), HasSubstr("BatchMatMul")));
}

TEST_F(Command, BenchNamesTheCostliestNodesAndKeepsTheirNamesTextInTheTrace) {
  Graph graph;
  const NameScope scope(graph, "a \"b\" \\ \xff");
  graph.Output("y", Exp(graph.Input("x", kFloat32, {"n"})));
  Ok(Save(graph, folder / "odd.pb"));
  ASSERT_EQ(Call("bench odd.pb --dim n=100000 --seconds 0.01 --trace trace.json"), 0) << err;
  EXPECT_THAT(
      out, testing::AllOf(HasSubstr("compile and first run: "), HasSubstr("100.0%  odd.pb: Exp")));
  const auto events = nlohmann::json::parse(ReadWholeFile(folder / "trace.json"))["traceEvents"];
  ASSERT_FALSE(events.empty());
  EXPECT_EQ(events[0]["name"], "group 0: Exp");
  EXPECT_THAT(events[0]["args"]["nodes"][0].get<std::string>(), HasSubstr("a \"b\" \\ "));
}

TEST_F(Command, ConvertGoesThroughEveryFormAndTakesOtherWeights) {
  Ok(SaveSafetensors({{"w", MakeTensor({3}, {1, 1, 1})}, {"b", Tensor::Scalar(1.0F)}},
                     folder / "w.safetensors"));
  ASSERT_EQ(Call("convert g.pbtxt g.onnx --weights w.safetensors"), 0) << err;
  ASSERT_EQ(Call("convert g.onnx g.pb"), 0) << err;
  ASSERT_EQ(Call("run g.pb --input x=x.npy --inputs data.npz"), 0) << err;
  EXPECT_THAT(out, HasSubstr("prediction: float32[2] [7, 16]"));
  ASSERT_EQ(Call("convert g.pb half.safetensors --store-as bfloat16"), 0) << err;
  EXPECT_EQ(Ok(LoadSafetensors(folder / "half.safetensors")).at("w").dtype(), kBFloat16);
  ASSERT_EQ(Call("convert g.pb back.npz"), 0) << err;
  EXPECT_TRUE(Near(Ok(LoadNpz(folder / "back.npz")).at("w"), {1, 1, 1}));
}

TEST_F(Command, ConvertWritesCForTheGivenSizesAndMode) {
  Graph graph;
  graph.Output("y", Dropout(graph.Input("x", kFloat32, {"batch", 3}), {.rate = 0.5}));
  Ok(Save(graph, folder / "noisy.pb"));
  EXPECT_EQ(Call("convert noisy.pb noisy.c"), 1);
  EXPECT_THAT(err, HasSubstr("needs a size for the dimension \"batch\""));
  for (const std::string mode : {"", " --inference", " --training"}) {
    ASSERT_EQ(Call("convert noisy.pb noisy.c --dim batch=2" + mode), 0) << err;
    const std::string header = ReadWholeFile(folder / "noisy.h");
    EXPECT_THAT(header, HasSubstr("const float in_x[6]"));
    EXPECT_EQ(header.find("seed") != std::string::npos, mode == " --training");
  }
  EXPECT_EQ(Call("convert noisy.pb noisy.npz --dim batch=2"), 1);
  ASSERT_EQ(Call("convert noisy.pb noisy.onnx"), 0) << err;
  ASSERT_EQ(Call("convert noisy.onnx fixed.pb --dim batch=2"), 0) << err;
  EXPECT_EQ(ToString(Ok(Load(folder / "fixed.pb")).inputs()[0].value.shape()), "[2, 3]");
}

TEST_F(Command, DrawKeepsNamesTextAndTellsGradientsApart) {
  Graph graph;
  const Value x = graph.Input("<b>\"x\" & \\N", kFloat32, {3});
  graph.Output("slope", Grad(Sum(Square(layers::Dense("layer", x, 2))), x));
  Ok(Save(graph, folder / "odd.pb"));
  ASSERT_EQ(Call("draw odd.pb -o 'a $(b).svg'"), 0) << err;
  EXPECT_THAT(ReadWholeFile(folder / "a $(b).svg"),
              testing::AllOf(HasSubstr("&lt;b&gt;&quot;x&quot; &amp; \\N"),
                             HasSubstr("gradient of layer")));
  ASSERT_EQ(Call("draw g.pbtxt --plan -o plan.dot"), 0) << err;
  EXPECT_THAT(ReadWholeFile(folder / "plan.dot"), HasSubstr("on CPU\\nLess x2, Mul x2"));
}

TEST_F(Command, CheckTakesTheSizesOfDimensions) {
  EXPECT_EQ(Call("check g.pbtxt --dim batch=5"), 0) << err;
  EXPECT_THAT(err, HasSubstr("made up the input x, of shape [5, 3]"));
}

TEST_F(Command, TakesExtensionsInCapitals) {
  std::filesystem::create_directory(folder / "all");
  Ok(SaveNpy(MakeTensor({2, 3}, {1, 2, 3, 4, 5, 6}), folder / "all/x.NPY"));
  Ok(SaveNpy(MakeTensor({2}, {4, 1}), folder / "all/y.Npy"));
  Ok(SaveSafetensors({{"y", MakeTensor({2}, {4, 1})}}, folder / "Y.SAFETENSORS"));
  for (const char* arguments :
       {"convert g.pbtxt W.NPZ", "convert g.pbtxt W.SAFETENSORS --weights W.NPZ",
        "convert g.pbtxt G.ONNX --weights W.SAFETENSORS", "draw G.ONNX -o G.SVG",
        "draw G.ONNX -o G.DOT", "run G.ONNX --input x=all/x.NPY --inputs Y.SAFETENSORS --out R.NPZ",
        "train g.pbtxt --data all --loss loss -o T.PB"}) {
    EXPECT_EQ(Call(arguments), 0) << arguments << ": " << err;
  }
  EXPECT_THAT(ReadWholeFile(folder / "G.SVG"), HasSubstr("<svg"));
}

TEST_F(Command, PassesOverArraysThatTheGraphDoesNotTake) {
  NamedTensors arrays = {{"x", MakeTensor({2, 3}, {1, 2, 3, 4, 5, 6})},
                         {"y", MakeTensor({2}, {4, 1})},
                         {"version", Tensor::Scalar(3)},
                         {"classes", MakeTensor({5}, {1, 2, 3, 4, 5})}};
  std::filesystem::create_directory(folder / "all");
  for (const auto& [name, array] : arrays) Ok(SaveNpy(array, folder / ("all/" + name + ".npy")));
  folder.Write("all/names.npy", NpyOf("<U1", 4));
  WriteZip(folder / "all.npz", {{"x.npy", ReadWholeFile(folder / "all/x.npy")},
                                {"y.npy", ReadWholeFile(folder / "all/y.npy")},
                                {"version.npy", ReadWholeFile(folder / "all/version.npy")},
                                {"names.npy", NpyOf("<U1", 4)},
                                {"dates.npy", NpyOf("<M8[D]", 8)},
                                {"ids.npy", NpyOf("<u2", 2)}});
  EXPECT_EQ(Call("run g.pbtxt --inputs all.npz"), 0) << err;
  EXPECT_THAT(out, HasSubstr("loss: float32[] 11"));
  EXPECT_EQ(Call("train g.pbtxt --data all.npz --validation all --loss loss -o t.pb"), 0) << err;

  WriteZip(folder / "odd.npz", {{"y.npy", NpyOf("<U1", 4)}});
  for (const char* arguments : {"run g.pbtxt --input x=x.npy --inputs odd.npz",
                                "train g.pbtxt --data odd.npz --loss loss -o t.pb"}) {
    EXPECT_EQ(Call(arguments), 1);
    EXPECT_THAT(err, HasSubstr("odd.npz: array \"y\": the dtype '<U1' is not supported"));
  }
}

TEST_F(Command, NeverIgnoresAValueForAnOnnxModel) {
  ASSERT_EQ(Call("convert g.pbtxt g.onnx"), 0) << err;
  onnx::ModelProto model;
  ASSERT_TRUE(model.ParseFromString(ReadWholeFile(folder / "g.onnx")));
  onnx::ValueInfoProto& with_default = *model.mutable_graph()->add_input();
  with_default.set_name("b");
  with_default.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
  folder.Write("g.onnx", model.SerializeAsString());
  Ok(SaveNpy(Tensor::Scalar(100.0), folder / "b.npy"));
  Ok(SaveNpz({{"x", MakeTensor({1, 3}, {0, 0, 0})}, {"y", MakeTensor({1}, {0})}},
             folder / "zeros.npz"));
  EXPECT_EQ(Call("run g.onnx --inputs zeros.npz --input b=b.npy"), 0) << err;
  EXPECT_THAT(out, HasSubstr("prediction: float32[1] [100]"));
  EXPECT_EQ(Call("run g.onnx --inputs zeros.npz --input prediction=b.npy"), 1);
  EXPECT_THAT(err, HasSubstr("no input \"prediction\""));
  Ok(SaveNpz({{"b", MakeTensor({1}, {0})}}, folder / "each.npz"));
  EXPECT_EQ(Call("train g.onnx --data each.npz --loss loss -o t.pb"), 1);
  EXPECT_THAT(err, HasSubstr("has a default for \"b\""));
}

TEST_F(Command, BadInputExitsWithOneAndSaysWhy) {
  Ok(SaveNpy(MakeTensor({1, 3}, {1e300, 0, 0}, kFloat64), folder / "huge.npy"));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"run absent.pb", "absent.pb: cannot read"},
      {"run g.pbtxt --input x=x.npy", "input \"y\" (float32[batch]) is missing"},
      {"run g.pbtxt --input z=x.npy", "no input \"z\""},
      {"run g.pbtxt --input x=huge.npy", "does not fit float32"},
      {"grad g.pbtxt --of prediction -o out.pb",
       "g.pbtxt: Grad: the result is [batch] and not a scalar"},
      {"grad g.pbtxt --of nothing -o out.pb", "no value named \"nothing\""},
      {"inspect g.pbtxt --plan --dim rows=3", "no dimension \"rows\""}};
  for (const auto& [arguments, message] : cases) {
    EXPECT_EQ(Call(arguments), 1) << arguments;
    EXPECT_THAT(err, HasSubstr(message));
  }
}

TEST_F(Command, WrongUsageExitsWithTwo) {
  for (const char* arguments : {"", "fly g.pbtxt", "run", "run g.pbtxt --input x.npy",
                                "run g.pbtxt --threads 0", "grad g.pbtxt"}) {
    EXPECT_EQ(Call(arguments), 2) << arguments;
  }
  EXPECT_EQ(Call("run --help"), 0);
  EXPECT_THAT(out, HasSubstr("Example:"));
}

}  // namespace
}  // namespace pullback
