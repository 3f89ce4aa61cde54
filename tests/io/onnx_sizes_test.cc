// Models whose ranks, paddings, scales and loops depend on free sizes.
#include <numeric>

#include "support/onnx_model.h"

namespace pullback {
namespace {

Tensor Counting(const Extents& shape) {
  Numbers numbers(ElementCount(shape));
  std::iota(numbers.begin(), numbers.end(), 1);
  return MakeTensor(shape, numbers);
}

class OnnxSizes : public OnnxModelTest {
 protected:
  void Integers(const std::string& name, const std::vector<int64_t>& values) {
    Stored(name, Tensor(TensorView(values)));
  }

  // Whether the last axis of x is 1, as "is_one".
  void CompareLastAxis() {
    Integers("last", {-1});
    Integers("one", {1});
    Op("Shape", {"x"}, "shape");
    Op("Gather", {"shape", "last"}, "size");
    Op("Equal", {"size", "one"}, "is_one");
  }

  static void Branch(onnx::NodeProto& node, const std::string& name, const std::string& op,
                     const Names& inputs) {
    onnx::GraphProto& graph = *Attribute(node, name + "_branch").mutable_g();
    graph.add_output()->set_name(AddTo(graph, op, inputs, name).output(0));
  }

  // As PyTorch exports x.squeeze(-1).
  void SqueezeIfOne(const std::string& output) {
    CompareLastAxis();
    onnx::NodeProto& choice = Op("If", {"is_one"}, output);
    Branch(choice, "then", "Squeeze", {"x", "last"});
    Branch(choice, "else", "Identity", {"x"});
  }

  void CastTo(DType dtype, const std::string& input, const std::string& output) {
    Attribute(Op("Cast", {input}, output), "to").set_i(internal::ToOnnx(dtype));
  }

  Graph Reloaded(const Graph& graph, const std::string& name) {
    Ok(Save(graph, folder / name));
    return Ok(Load(folder / name));
  }

  static void ExpectRightGradients(const Graph& graph, Feeds inputs) {
    const GradientReport report = Ok(CheckGradients(graph, {Ok(graph.Find("y"))}, inputs));
    EXPECT_TRUE(report.passed) << report.ToString();
  }
};

TEST_F(OnnxSizes, RanksThatMeetAgainServeEverySize) {
  Input("x", kFloat32, {2, "n"});
  SqueezeIfOne("squeezed");
  Op("Softmax", {"squeezed"}, "shares");
  Op("Reshape", {"shares", "last"}, "y");
  const Graph graph = Reloaded(Ok(Imported()), "again.pb");
  EXPECT_EQ(ToString(Ok(graph.Find("y")).shape()), "[2*n]");
  EXPECT_EQ(ToString(Ok(graph.Find("shares")).shape()), "[2, n]");
  const double third = std::log(3.0);
  EXPECT_TRUE(Near(ResultOf(graph, MakeTensor({2, 1}, {0, third})), {0.25, 0.75}));
  EXPECT_TRUE(Near(ResultOf(graph, MakeTensor({2, 2}, {0, 0, third, 0})), {0.5, 0.5, 0.75, 0.25}));
  for (const int64_t n : {1, 3}) ExpectRightGradients(graph, {{"x", RandomTensor({2, n}, 1)}});
}

TEST_F(OnnxSizes, TheOnlyRankThatWorksIsAssumed) {
  Input("x", kFloat32, {"batch", 2, "n"});
  SqueezeIfOne("squeezed");
  Stored("w", MakeTensor({2, 1}, {1, 10}));
  Op("Gemm", {"squeezed", "w"}, "y");
  const Graph graph = Ok(Imported());
  EXPECT_TRUE(Near(ResultOf(graph, Counting({2, 2, 1})), {21, 43}));
  EXPECT_THAT(Ok(CompileOutputs(graph)).Run({{"x", Counting({2, 2, 2})}}),
              FailsWith("the sizes n and 1 must be equal"));
}

TEST_F(OnnxSizes, AnOutputsRankNeedsItsSizeFixed) {
  Input("x", kFloat32, {"batch", "n"});
  SqueezeIfOne("squeezed");
  Op("Shape", {"squeezed"}, "y");
  const Graph graph = Ok(Imported());
  EXPECT_TRUE(Near(ResultOf(graph, Counting({2, 3})), {2, 3}));
  EXPECT_TRUE(Near(ResultOf(graph, Counting({2, 1})), {2}));

  model.mutable_graph()->mutable_node()->rbegin()->set_op_type("Neg");
  const Tensor one = Counting({2, 1});
  EXPECT_THAT(Ok(CompileOutputs(Ok(Imported()))).Run({{"x", one}}), FailsWith("fix n with"));
  EXPECT_EQ(ToString(Ok(Ok(Imported({.dims = {{"n", 1}}})).Find("y")).shape()), "[batch]");
  EXPECT_EQ(ResultOf(Ok(Imported({.inputs = {{"x", one}}})), one).shape(), Extents({2}));
  EXPECT_THAT(Imported({.dims = {{"m", 1}}}), FailsWith("no dimension \"m\"; it has batch, n"));
}

TEST_F(OnnxSizes, ABranchThatDoesNotFitFailsOnlyARunThatTakesIt) {
  Input("x", kFloat32, {"n"});
  Input("flag", kBool, {});
  Stored("pair", Tensor::Vector({1.0F, 2.0F}));
  onnx::NodeProto& choice = Op("If", {"flag"}, "y");
  Branch(choice, "then", "ReduceSum", {"x"});
  Branch(choice, "else", "MatMul", {"x", "pair"});
  Attribute(*choice.mutable_attribute(0)->mutable_g()->mutable_node(0), "keepdims").set_i(0);
  for (const DimBindings& dims : {DimBindings(), DimBindings{{"n", 3}}}) {
    const Program program = Ok(CompileOutputs(Ok(Imported({.dims = dims}))));
    const Tensor x = Counting({3});
    EXPECT_TRUE(Near(Ok(program.Run({{"x", x}, {"flag", Tensor::Scalar(true)}}))[0], {6}));
    EXPECT_THAT(program.Run({{"x", x}, {"flag", Tensor::Scalar(false)}}), FailsWith("MatMul"));
  }
}

TEST_F(OnnxSizes, APaddingMayComeFromARoundedQuotient) {
  Input("x", kFloat32, {"n"});
  Stored("two", Tensor::Scalar(2.0F));
  Integers("none", {0});
  Op("Shape", {"x"}, "shape");
  CastTo(kFloat32, "shape", "size");
  Op("Div", {"size", "two"}, "half");
  Op("Ceil", {"half"}, "pairs");
  Op("Mul", {"pairs", "two"}, "even");
  Op("Sub", {"even", "size"}, "lack");
  CastTo(kInt64, "lack", "after");
  Attribute(Op("Concat", {"none", "after"}, "pads"), "axis").set_i(0);
  Op("Pad", {"x", "pads"}, "y");
  const Graph graph = Ok(Imported());
  EXPECT_EQ(ToString(Ok(graph.Find("y")).shape()), "[2*((n+1)/2)]");
  EXPECT_TRUE(Near(ResultOf(graph, Counting({3})), {1, 2, 3, 0}));
  EXPECT_TRUE(Near(ResultOf(graph, Counting({2})), {1, 2}));
}

TEST_F(OnnxSizes, AScaleOfSizesRoundsAsFloat32Does) {
  Input("x", kFloat32, {"n"});
  Stored("wanted", Tensor::Scalar(7.0F));
  Op("Shape", {"x"}, "shape");
  CastTo(kFloat32, "shape", "size");
  Op("Div", {"wanted", "size"}, "scale");
  Op("Resize", {"x", "", "scale"}, "y");
  const Graph graph = Ok(Imported());
  for (const char* name : {"again.pb", "again.onnx"}) {
    const Graph again = Reloaded(graph, name);
    EXPECT_TRUE(Near(ResultOf(again, Counting({14})), {1, 3, 5, 7, 9, 11, 13})) << name;
    // 23 times the float nearest to 7/23 is less than 7.
    EXPECT_EQ(ResultOf(again, Counting({23})).shape(), Extents({6})) << name;
  }
}

TEST_F(OnnxSizes, FreeAxesNamedNoneAreUnrelatedAndBroadcastWhenOne) {
  Input("a", kFloat32, {"None", "None"});
  Input("b", kFloat32, {"None", 2});
  Op("Mul", {"a", "b"}, "y");
  const Graph graph = Ok(Imported());
  const Program program = Ok(CompileOutputs(graph));
  const auto product = [&](const Extents& a, const Extents& b) {
    return program.Run({{"a", Counting(a)}, {"b", Counting(b)}});
  };
  EXPECT_TRUE(Near(Ok(product({2, 2}, {2, 2}))[0], {1, 4, 9, 16}));
  EXPECT_TRUE(Near(Ok(product({1, 2}, {2, 2}))[0], {1, 4, 3, 8}));
  EXPECT_TRUE(Near(Ok(product({3, 1}, {1, 2}))[0], {1, 2, 2, 4, 3, 6}));
  EXPECT_THAT(product({2, 2}, {4, 2}), FailsWith("cannot broadcast [2, 2] to [4, 2]"));

  const Value sum = Sum(Ok(graph.Find("y")));
  const Values slopes = Grad(sum, {Ok(graph.Find("a")), Ok(graph.Find("b"))});
  const auto found = Compute(graph, slopes, {{"a", Counting({3, 1})}, {"b", Counting({1, 2})}});
  EXPECT_TRUE(Near(found[0], {3, 3, 3}));
  EXPECT_TRUE(Near(found[1], {6, 6}));
}

TEST_F(OnnxSizes, MinibatchesAddUpThroughUnrelatedNamesAndASqueeze) {
  Input("a", kFloat32, {"None", 1, 2});
  Input("b", kFloat32, {"None", 1, 2});
  Stored("w", MakeTensor({2, 1}, {1, -1}));
  Op("Mul", {"a", "b"}, "product");
  Op("Squeeze", {"product"}, "features");
  Op("Gemm", {"features", "w"}, "y");
  const auto trained = [&](int64_t size) {
    Graph graph = Ok(Imported());
    const Dataset data =
        Ok(TensorDataset({{"a", RandomTensor({4, 1, 2}, 1)}, {"b", RandomTensor({4, 1, 2}, 2)}}));
    Ok(Train(graph, {{Mean(Square(Ok(graph.Find("y")))), Sgd{0.5}}}, data,
             {.batch = {.size = size}, .accumulate = 4 / size, .show_progress = false}));
    return Ok(graph.state().Get("w")).ToDoubles();
  };
  EXPECT_TRUE(Near(trained(1), trained(4)));
  EXPECT_FALSE(Near(trained(2), {1, -1}));
}

TEST_F(OnnxSizes, ASlicePastAShortAxisIsEmpty) {
  Input("x", kFloat32, {"n"});
  Integers("two", {2});
  Integers("three", {3});
  Op("Slice", {"x", "two", "three"}, "y");
  EXPECT_TRUE(Near(ResultOf(Ok(Imported()), Counting({4})), {3}));
  EXPECT_EQ(ResultOf(Ok(Imported()), Counting({2})).shape(), Extents({0}));
  model.mutable_graph()->mutable_node(0)->set_output(0, "third");
  Op("Sub", {"third", "x"}, "y");
  EXPECT_TRUE(Near(ResultOf(Ok(Imported()), Counting({4})), {2, 1, 0, -1}));
}

// As Keras writes a recurrent layer, with its weight and its length among the carries.
TEST_F(OnnxSizes, ALoopThatCountsMayStack) {
  Input("x", kFloat32, {"time"});
  Stored("zero", Tensor::Scalar<int64_t>(0));
  Stored("one", Tensor::Scalar<int64_t>(1));
  Stored("start", Tensor::Vector({0.0F}));
  Stored("w", Tensor::Vector({10.0F}));
  Op("Size", {"x"}, "length");
  Op("Less", {"zero", "length"}, "any");
  onnx::NodeProto& loop = Op("Loop", {"", "any", "zero", "start", "w", "length"}, "count");
  for (const char* name : {"state", "same_w", "same_length", "y"}) loop.add_output(name);
  onnx::GraphProto& body = *Attribute(loop, "body").mutable_g();
  for (const char* name : {"i", "go", "t", "h", "weight", "end"}) body.add_input()->set_name(name);
  AddTo(body, "Gather", {"x", "t"}, "row");
  AddTo(body, "Mul", {"h", "weight"}, "kept");
  AddTo(body, "Add", {"kept", "row"}, "next_h");
  AddTo(body, "Add", {"t", "one"}, "next_t");
  AddTo(body, "Less", {"next_t", "end"}, "more");
  for (const char* name : {"more", "next_t", "next_h", "weight", "end", "next_h"}) {
    body.add_output()->set_name(name);
  }
  const Graph graph = Ok(Imported());
  EXPECT_EQ(ToString(Ok(graph.Find("y")).shape()), "[time, 1]");
  EXPECT_TRUE(Near(ResultOf(graph, Counting({3})), {1, 12, 123}));
  ExpectRightGradients(graph, {{"x", Counting({3})}});
  body.mutable_node(4)->set_input(0, "next_h");
  body.mutable_node(4)->set_input(1, "weight");
  EXPECT_THAT(Imported(), FailsWith("stacked outputs depend on the data"));
}

}  // namespace
}  // namespace pullback
