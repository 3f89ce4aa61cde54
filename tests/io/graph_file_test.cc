#include "absl/strings/str_replace.h"
#include "paths.h"
#include "support/classifier.h"

namespace pullback {
namespace {

namespace fs = std::filesystem;

class GraphFile : public testing::Test {
 protected:
  // The entries start on line 3, after the input x.
  absl::StatusOr<Graph> LoadEntries(const std::string& entries) const {
    return Load(folder.Write(
        "g.pbtxt",
        "format_version: 1\ngraph { input { name: 'x' shape: '2' }\n" + entries + "\n}"));
  }
  static Tensor FirstOutput(const Graph& graph, bool training = false) {
    return Ok(
        Ok(CompileOutputs(graph, {.training = training})).Run({{"x", MakeTensor({2}, {1, 2})}}))[0];
  }

  TempFolder folder;
};

TEST_F(GraphFile, NodesMayComeInAnyOrderWithLiteralsAndSeveralResults) {
  const Graph graph = Ok(LoadEntries(R"(
      output { name: "y" value: "sum" }
      node { name: "sum" op: "add" input: ["halves:1", "scaled"] }
      node { name: "scaled" op: "Mul" input: ["halves", "-0.5"] }
      node { name: "halves" op: "Split" input: "x" attr { name: "sizes" ints: [1, 1] } })"));
  EXPECT_TRUE(Near(FirstOutput(graph), {1.5}));
}

TEST_F(GraphFile, TextLoadsAsPeopleSaveIt) {
  const std::string clean = ReadWholeFile(PULLBACK_SOURCE_DIR "/examples/regression.pbtxt");
  const std::string typed =
      "\xEF\xBB\xBF" +
      absl::StrReplaceAll(clean,
                          {{"\n", "\r\n"}, {"MatMul", "mat_mul"}, {"batch, 3", "[ batch,3 ]"}});
  Ok(Save(Ok(Load(folder.Write("clean.pbtxt", clean))), folder / "clean.pb"));
  Ok(Save(Ok(Load(folder.Write("TYPED.PBTXT", typed))), folder / "typed.pb"));
  EXPECT_EQ(ReadWholeFile(folder / "typed.pb"), ReadWholeFile(folder / "clean.pb"));
}

TEST_F(GraphFile, DropoutsWrittenWithoutAStreamDrawOnTheirOwn) {
  const Graph graph = Ok(LoadEntries(R"(
      parameter { name: "w" shape: "200" initializer: ONES }
      node { name: "a" op: "Dropout" input: "w" }
      node { name: "b" op: "Dropout" input: "w" attr { name: "stream" int: 0 } }
      node { name: "differ" op: "HammingDistance" input: ["a", "b"] }
      output { name: "differ" })"));
  EXPECT_NEAR(FirstOutput(graph, true).item(), 0.5, 0.15);
}

TEST_F(GraphFile, AnErrorNamesTheFileTheNodeAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"node { name: 'a' op: 'Neg' input: 'b' } node { name: 'b' op: 'Neg' input: 'a' }",
       ":3: Neg \"a\": there is a cycle: a needs b needs a"},
      {"node { name: 'a' op: 'Sofmax' input: 'x' }",
       ":3: Sofmax \"a\": unknown op \"Sofmax\"; did you mean Softmax?"},
      {"node { name: 'a' op: 'Sum' input: 'x' attr { name: 'axis' int: 0 } }",
       ":3: Sum \"a\": unknown attribute \"axis\"; this op takes axes, keep_dims"},
      {"node { name: 'a' op: 'Softmax' input: 'x' attr { name: 'axis' float: 1 } }",
       ":3: Softmax \"a\": attribute \"axis\" must be given as int, not float"},
      {"node { name: 'a' op: 'Cast' input: 'x' }",
       ":3: Cast \"a\": attribute \"dtype\" is missing"},
      {"node { name: 'a' op: 'Add' input: ['x', 'z'] }", ":3: Add \"a\": nothing is named \"z\""},
      {"node { name: 'a' op: 'Add' input: 'x' }", ":3: Add \"a\": takes 2 inputs, not 1"},
      {"node { name: 'a' op: 'Neg' input: 'x:1' }", ":3: Neg \"a\": \"x\" has no result 1"},
      {"node { name: 'x' op: 'Neg' input: '1' }", ":3: Neg \"x\": the name \"x\" is already taken"},
      {"node { name: 'a' op: 'Parameter' }",
       ":3: Parameter \"a\": declare it as an entry of its own kind"},
      {"node { name: 'a' op: 'Reshape' input: 'x' attr { name: 'shape' shape: '3' } }",
       ":3: Reshape \"a\": cannot reshape [2] to [3]"},
      {"parameter { name: 'w' shape: '2, 2' values: [1, 2, 3] }",
       ": Parameter \"w\": the shape [2, 2] has 4 elements, but the data has 3"},
      {"parameter { name: 'w' shape: '1000000, 1000000' raw: 'abc' }",
       ": Parameter \"w\": float32[1000000, 1000000] takes 4000000000000 bytes, but the data has "
       "3"},
      {"step: 9223372036854775807", ": its step is out of range"},
      {"parameter { name: 'w' }", ": Parameter \"w\": give exactly one of"},
      {"variable { name: 'n' dtype: INT8 ints: 300 }",
       ": Variable \"n\": the value 300 does not fit int8"},
      {"output { name: 'y' }", ": Output \"y\": nothing is named \"y\""},
      {"node {\u00A0name: 'a' }", ": line 3, column 7: only ASCII may stand outside strings"},
      {"node { name: 'a' opp: 'Neg' }", ": line 3, column"},
  };
  for (const auto& [entries, message] : cases) {
    EXPECT_THAT(LoadEntries(entries), FailsWith("g.pbtxt" + message));
  }
}

TEST_F(GraphFile, ANewerVersionIsRefusedAsSuchEvenWithUnknownFields) {
  EXPECT_THAT(Load(folder.Write("g.pbtxt", "format_version: 3 graph { novelty: 1 }")),
              FailsWith("g.pbtxt: format version 3 is newer"));
  EXPECT_THAT(Load(folder.Write("g.pb", "\x08\x03\x78\x01")),
              FailsWith("g.pb: format version 3 is newer"));
  EXPECT_THAT(Load(folder.Write("g.pbtxt", "graph {}")), FailsWith("format_version: 1"));
}

TEST_F(GraphFile, AMissingEmptyOrMisnamedFileIsRefused) {
  EXPECT_THAT(Load(folder / "absent.pb"), FailsWith("absent.pb: cannot read: No such file"));
  EXPECT_THAT(Load(folder.Write("empty.pb", "")), FailsWith("empty.pb: the file is empty"));
  EXPECT_THAT(Load(folder.Write("g.txt", "format_version: 1")),
              FailsWith("must end in .pb, .pbtxt or .onnx"));
}

TEST_F(GraphFile, EveryTruncationIsRefused) {
  const Graph graph = Ok(Load(PULLBACK_SOURCE_DIR "/examples/regression.pbtxt"));
  for (const std::string name : {"cut.pb", "cut.pbtxt"}) {
    Ok(Save(graph, folder / name));
    const std::string whole = ReadWholeFile(folder / name);
    for (size_t size = 0; size + 1 < whole.size(); ++size) {
      ASSERT_THAT(Load(folder.Write(name, whole.substr(0, size))), FailsWith(name)) << size;
    }
  }
}

TEST_F(GraphFile, SavingIsDeterministicAndLoadingLosesNothing) {
  for (const std::string name : {"g.pb", "g.pbtxt"}) {
    Ok(Save(Classifier(1).graph, folder / name));
    const std::string first = ReadWholeFile(folder / name);
    Ok(Save(Classifier(1).graph, folder / name));
    EXPECT_EQ(ReadWholeFile(folder / name), first);
    Ok(Save(Ok(Load(folder / name)), folder / name));
    EXPECT_EQ(ReadWholeFile(folder / name), first);
  }
  EXPECT_THAT(ReadWholeFile(folder / "g.pbtxt"),
              testing::HasSubstr("loss_reduce: MEAN_BY_NONZERO_WEIGHT_COUNT"));
}

TEST_F(GraphFile, EveryDTypeAndOddNamesSurvive) {
  for (const char* file : {"g.pb", "g.pbtxt"}) {
    Graph graph;
    std::vector<Tensor> stored = {Tensor::Vector<int64_t>({(int64_t{1} << 62) + 1}),
                                  Tensor(kFloat32, {0, 3})};
    for (const DType dtype :
         {kFloat32, kFloat64, kInt32, kBool, kFloat16, kBFloat16, kInt8, kUint8}) {
      stored.push_back(MakeTensor({6}, {0.1, -0.0, 3e38, -kInf, 1e-42, 100}, dtype));
    }
    const std::vector<std::string> names = {"1",    "a:1",        "a", "größe", "say \"no\"",
                                            "true", "two\nlines", "}", "#",     "constant_1"};
    for (size_t i = 0; i < stored.size(); ++i) {
      graph.Output(names[i], graph.Variable(names[i], stored[i]));
    }
    graph.Constant(stored[0]);
    Ok(Save(graph, folder / file));
    EXPECT_TRUE(SameBits(Ok(Ok(CompileOutputs(Ok(Load(folder / file)))).Run()), stored)) << file;
  }
}

TEST_F(GraphFile, SavingReplacesTheFileWholeAndKeepsItsPermissionsAndLinks) {
  const fs::path path = folder.Write("g.pb", "old");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_hard_link(path, folder / "old.pb");
  fs::create_symlink(path, folder / "link.pb");
  Ok(Save(Classifier(1).graph, folder / "link.pb"));
  EXPECT_EQ(ReadWholeFile(folder / "old.pb"), "old");
  EXPECT_TRUE(Load(path).ok());
  EXPECT_TRUE(fs::is_symlink(folder / "link.pb"));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(path.parent_path()), {}), 3);
  EXPECT_THAT(Save(Graph(), folder / "absent/g.pb"), FailsWith("g.pb: cannot write: No such file"));
}

TEST_F(GraphFile, ExternalDataIsReadButOnlyFromTheGraphsFolder) {
  const std::vector<float> weights = {9, 5, 7};
  const std::string bytes(reinterpret_cast<const char*>(weights.data()), 12);
  const auto load = [&](const std::string& external) {
    return LoadEntries("parameter { name: 'w' shape: '2' external { " + external +
                       " } } output { name: 'w' }");
  };
  folder.Write("w.bin", bytes);
  EXPECT_TRUE(Near(FirstOutput(Ok(load("path: 'w.bin' offset: 4"))), {5, 7}));
  EXPECT_THAT(load("path: 'w.bin' offset: 8"), FailsWith("does not hold 8 bytes at offset 8"));
  const TempFolder elsewhere;
  fs::create_symlink(elsewhere.Write("w.bin", bytes), folder / "link.bin");
  for (const fs::path& path : {elsewhere / "w.bin", fs::relative(elsewhere / "w.bin", folder / ""),
                               fs::path("link.bin")}) {
    EXPECT_THAT(load("path: '" + path.string() + "'"), FailsWith("outside the graph's folder"));
  }
}

}  // namespace
}  // namespace pullback
