// The files of generated C: their names, their refusals, and users' text in them.
#include "codegen/c/built_c.h"

namespace pullback {
namespace {

using testing::HasSubstr;

class ExportC : public testing::Test {
 protected:
  ExportC() { graph.Output("y", Tanh(layers::Dense("layer", x, 20))); }

  absl::Status SaveAs(const std::string& name, SaveOptions options = {.dims = {{"batch", 2}}}) {
    return Save(graph, folder / name, options);
  }
  int64_t FileCount() const {
    return std::ranges::distance(std::filesystem::directory_iterator(folder / ""));
  }

  Graph graph;
  Value x = graph.Input("x", kFloat32, {"batch", 20});
  TempFolder folder;
};

TEST_F(ExportC, UsersNamesStayText) {
  const std::vector<std::string> names = {"int",
                                          "sinf",
                                          "NAN",
                                          "work",
                                          "state",
                                          "v0",
                                          "i0",
                                          "a b",
                                          "a_b",
                                          "A_B",
                                          "a_b_2",
                                          "9",
                                          "*/ oops /*",
                                          "?\?/",
                                          "ends in \\",
                                          "line\n#error",
                                          "%s\"",
                                          "größe",
                                          "\u202E",
                                          "seed",
                                          "run",
                                          "__FILE__",
                                          std::string(5000, 'n'),
                                          std::string(5000, 'n') + "2"};
  Graph odd;
  const Tensor data = RandomTensor({20}, 1);
  std::vector<Feed> feeds;
  for (const std::string& name : names) {
    const Value input = odd.Input(name, kFloat32, {20});
    const Value total = odd.Variable(name + "!", data);
    const Value product =
        odd.Name(name + "?", Check(input, input < 2, name) * odd.Parameter(name + "*", data));
    odd.Output(name,
               WithUpdates(Dropout(product, {.rate = 0.5}) + total, {{total, total + input}}));
    feeds.emplace_back(input, data);
  }
  const BuiltC built(odd, {.training = true});
  ExpectLikeTheLibrary(built, odd, feeds, 1e-6, 2, true);
  EXPECT_THAT(built.header(), HasSubstr("const float in_a_b_2[20], /* a_b: float32[20] */"));
  EXPECT_EQ(
      ComplaintsOf("c++ -std=c++11 -Wall -Wextra -pedantic -Werror -fsyntax-only -x c++ model.h",
                   built.folder),
      "");
}

TEST_F(ExportC, AnyStemGivesFilesThatLinkTogetherAndWithCpp) {
  graph.Input("workspace", kFloat32, {});
  graph.Output("run", x);
  for (const char* stem : {"in", "out", "int", "3 d.v2", "é", "a*", "constant"}) {
    Ok(SaveAs(stem + std::string(".c")));
  }
  folder.Write("main.cc", R"(
    #include "3 d.v2.h"
    #include "in.h"
    #include "é.h"
    int main() {
      static float x[40], y[40], z[40];
      in_workspace first;
      model_3_d_v2_workspace second;
      return in_run(x, x, y, z, &first) + model_3_d_v2_run(x, x, y, z, &second) + !model_status_text(0);
    })");
  EXPECT_EQ(
      ComplaintsOf(std::string("cc -c *.c ") + kStrictC + " && c++ main.cc *.o && ./a.out", folder),
      "");
}

TEST_F(ExportC, RefusesAStemThatCannotBeIncluded) {
  for (const char* name : {"a\"b.c", "a\\b.c", "a\nb.c", "a?\?=.c"}) {
    EXPECT_THAT(SaveAs(name), FailsWith("cannot include"));
  }
  EXPECT_THAT(SaveAs("math.c"), FailsWith("would hide <math.h>"));
  EXPECT_EQ(FileCount(), 0);
}

TEST_F(ExportC, NeedsEachDimensionAndNoOther) {
  EXPECT_THAT(SaveAs("m.c", {}), FailsWith("needs a size for the dimension \"batch\""));
  EXPECT_THAT(SaveAs("m.c", {.dims = {{"batch", -1}}}), FailsWith("cannot be -1"));
  EXPECT_THAT(SaveAs("m.c", {.dims = {{"batch", 1}, {"n", 1}}}), FailsWith("no dimension \"n\""));
  EXPECT_THAT(SaveAs("m.pb"), FailsWith("only for a .c file"));
  EXPECT_THAT(SaveAs("m.onnx", {.training = true}), FailsWith("only for a .c file"));
  EXPECT_THAT(Save(Graph(), folder / "m.c"), FailsWith("no outputs"));
  ExpectLikeTheLibrary(BuiltC(graph, {.dims = {{"batch", 0}}}), graph,
                       {{x, Tensor(kFloat32, {0, 20})}}, 0);
}

TEST_F(ExportC, GivesTheSameBytesAgainAndKeepsThemWhenItFails) {
  Ok(SaveAs("m.c"));
  const auto both = [&] { return ReadWholeFile(folder / "m.c") + ReadWholeFile(folder / "m.h"); };
  const std::string first = both();
  Ok(SaveAs("m.c"));
  EXPECT_EQ(both(), first);
  graph.Output("eigenvalues", SymmetricEigen(MatMul(x, x, {.transpose_b = true})).values);
  EXPECT_THAT(SaveAs("m.c"),
              FailsWith("SymmetricEigen: BatchSymmetricEigen cannot be written as C"));
  EXPECT_EQ(both(), first);
  EXPECT_EQ(FileCount(), 2);
}

TEST_F(ExportC, WritesNeitherFileIfOneCannotBeWritten) {
  folder.Write("own.h", "int own();\n");
  EXPECT_THAT(SaveAs("own.c"), FailsWith("own.h is in the way"));
  EXPECT_EQ(ReadWholeFile(folder / "own.h"), "int own();\n");
  std::filesystem::create_directory(folder / "taken.c");
  EXPECT_THAT(SaveAs("taken.c"), FailsWith("not a regular file"));
  EXPECT_EQ(FileCount(), 2);
}

TEST_F(ExportC, RefusesWhatIsTooLargeOrHasNoType) {
  EXPECT_THAT(SaveAs("m.c", {.dims = {{"batch", 1 << 27}}}), FailsWith("the limit for C"));
  graph.Output("solved", Cholesky(MatMul(x, x, {.transpose_b = true})));
  EXPECT_THAT(SaveAs("m.c", {.dims = {{"batch", 9}}}),
              FailsWith("Cholesky cannot be written as C at this size"));
  const auto halve = [](const Values& y, const Values&) { return ScanResult{{y[0] / 2}}; };
  Graph endless;
  endless.Output(
      "y",
      Scan({endless.Input("x", kFloat32, {})}, {}, halve, {.length = int64_t{1} << 31}).carries[0]);
  EXPECT_THAT(Save(endless, folder / "m.c"), FailsWith("steps, which is the limit for C"));
  graph.Output("half", Cast(x, kFloat16));
  EXPECT_THAT(SaveAs("m.c"), FailsWith("C99 has no float16"));
  graph.Output("large", graph.Variable("table", Tensor(kUint8, {(1 << 25) + 1})));
  EXPECT_THAT(SaveAs("m.c"), FailsWith("weights and constants have more than"));
}

}  // namespace
}  // namespace pullback
