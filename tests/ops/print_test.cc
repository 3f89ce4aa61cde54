#include <iostream>
#include <sstream>

#include "absl/cleanup/cleanup.h"
#include "cuda/gpu_test.h"

namespace pullback {
namespace {

std::string Printed(const std::function<void()>& action) {
  std::ostringstream text;
  const absl::Cleanup restore = [old = std::cerr.rdbuf(text.rdbuf())] { std::cerr.rdbuf(old); };
  action();
  return text.str();
}

// Doubles x three times.
Value Doubled(Value x) {
  const auto step = [](const Values& c, const Values&) {
    return ScanResult{{2 * Print(c[0], "x")}};
  };
  return Scan({x}, {}, step, {.length = 3}).carries[0];
}
constexpr const char* kDoublings = "x: float32[] 1\nx: float32[] 2\nx: float32[] 4\n";

class Printing : public GraphTest {
 protected:
  // Every run, and nothing else, prints the text: as machine code, by kernels, and unfused.
  void ExpectPrints(const Values& outputs, const std::string& text) {
    for (const CompileOptions& options :
         {CompileOptions(), CompileOptions{.machine_code = false}, CompileOptions{.fuse = false}}) {
      EXPECT_EQ(Printed([&] {
                  const Program program = Ok(Compile(graph, outputs, options));
                  Ok(program.Run());
                  Ok(program.Run());
                }),
                text + text);
    }
  }
};

TEST_F(Printing, LinesComeInTheOrderOfTheCalls) {
  const Value first = Print(Vector({1, 2}, kInt32), "first");
  const Value constant = Print(graph.Full({}, 5));
  const Value looped = Doubled(Scalar(1));
  const Value empty = Print(Data({0}, {}, kFloat16), "last");
  Print(first, "unused");
  ExpectPrints(
      {empty, looped, constant, first},
      std::string("first: int32[2] [1, 2]\nfloat32[] 5\n") + kDoublings + "last: float16[0] []\n");
}

TEST_F(Printing, EachStepPrintsEvenWhatDoesNotChange) {
  const Value rate = Scalar(3);
  const auto step = [&](const Values& c, const Values& rows) {
    const Value row = Print(rows[0], "row");
    return ScanResult{{Tanh(c[0] * Print(rate, "rate") + row)}};
  };
  // So many rows would otherwise go through the steps in separate tasks.
  const Value wide = Data(RandomTensor({512, 256}, 1));
  ExpectPrints(Scan({wide}, {Vector({1, 2})}, step, {.reverse = true}).carries,
               "row: float32[] 2\nrate: float32[] 3\nrow: float32[] 1\nrate: float32[] 3\n");
}

TEST_F(Printing, OnlyTheBranchThatRunsPrints) {
  const Value x = Scalar(1);
  const Value y = Cond(
      x > 0, [&] { return Values{Print(x, "then")}; },
      [&] { return Values{Print(-x, "else")}; })[0];
  ExpectPrints({y, Grad(y, x)}, "then: float32[] 1\n");
}

TEST_F(Printing, DerivativesPrintTheForwardPassOnce) {
  const std::function<Value(Value)> repeated = [](Value x) {
    return While(
        {x}, [](const Values& c) { return c[0] < 8; },
        [](const Values& c) { return Values{2 * Print(c[0], "x")}; }, {.max_iterations = 5})[0];
  };
  const std::function<Value(Value)> recomputed = [](Value x) {
    return Checkpoint({x}, [](const Values& in) { return Values{Doubled(in[0])}; })[0];
  };
  const std::function<Value(Value)> straight = [](Value x) {
    for (int i = 0; i < 3; ++i) x = 2 * Print(x, "x");
    return x;
  };
  for (const auto& eightfold : {std::function(Doubled), repeated, recomputed, straight}) {
    const Value x = Scalar(1);
    const Value y = eightfold(x);
    for (const Value slope :
         {Grad(y, x), Jacobian(y, x, JacobianMode::kForward), Hessian(y * y, x) / 16}) {
      ExpectPrints({slope}, kDoublings);
      ExpectPrints({y, slope}, kDoublings);
      Printed([&] { EXPECT_TRUE(Gives(slope, {8})); });
    }
  }
}

TEST_F(Printing, ACustomGradientPrintsWhatArrives) {
  const Value x = Scalar(1);
  const auto step = [](const Values& c, const Values&) {
    return ScanResult{CustomGradient(
        {3 * c[0]}, std::identity(),
        [](const Values&, const Values&, const Values& g) { return Values{Print(g[0], "g")}; })};
  };
  ExpectPrints({Grad(Scan({x}, {}, step, {.length = 2}).carries[0], x)},
               "g: float32[] 1\ng: float32[] 3\n");
}

TEST_F(Printing, VmapPrintsAllExamplesTogether) {
  ExpectPrints({Vmap(Vector({1, 3}), Doubled)},
               "x: float32[2] [1, 3]\nx: float32[2] [2, 6]\nx: float32[2] [4, 12]\n");
}

TEST_F(Printing, ARunThatFailsHasPrintedOnce) {
  const Value y = Log(-Print(Scalar(1), "x"));
  EXPECT_EQ(Printed([&] {
              EXPECT_THAT(RunStatus(y, {.check_finite = true}), FailsWith("Log: it makes a NaN"));
            }),
            "x: float32[] 1\n");
}

TEST_F(Printing, ALabelStaysTextOnOneLine) {
  ExpectPrints({Print(Scalar(1), "%s {} θ\n\x1b[2J\u009b")},
               "%s {} θ\\x0a\\x1b[2J\\x9b: float32[] 1\n");
}

TEST_F(Printing, GraphFilesKeepItAndOnnxLeavesItOut) {
  graph.Output("y", Doubled(Scalar(1)));
  const TempFolder folder;
  for (const auto& [name, text] :
       {std::pair("graph.pb", kDoublings), std::pair("graph.onnx", "")}) {
    Ok(Save(graph, folder / name));
    const Program program = Ok(CompileOutputs(Ok(Load(folder / name))));
    EXPECT_EQ(Printed([&] { EXPECT_EQ(Ok(program.Run())[0].item(), 8); }), text);
  }
}

using CudaPrinting = GpuTest;

TEST_F(CudaPrinting, EveryRunPrintsInOrder) {
  Graph model;
  const Value x = model.Parameter("x", {}, Ones());
  const Program program = Ok(Compile(model, {Grad(Doubled(x), x)}, {.device = "cuda"}));
  for (int run = 0; run < 3; ++run) {
    EXPECT_EQ(Printed([&] { EXPECT_EQ(Ok(program.Run())[0].item(), 8); }), kDoublings);
  }
}

}  // namespace
}  // namespace pullback
