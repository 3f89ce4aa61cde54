// What ONNX's own cases leave out: named dimensions, the roles of initializers, functions, external
// data, and the results on which runtimes agree.
#include "support/onnx_model.h"

namespace pullback {
namespace {

using Onnx = OnnxModelTest;

TEST_F(Onnx, ShapeArithmeticBecomesNamedDimensions) {
  Input("x", kFloat32, {"batch", "time", 4});
  Stored("first", Tensor::Vector<int64_t>({0}));
  Stored("rest", Tensor::Vector<int64_t>({-1, 2}));
  Op("Shape", {"x"}, "shape");
  Op("Gather", {"shape", "first"}, "rows");
  onnx::AttributeProto& axis = *Op("Concat", {"rows", "rest"}, "wanted").add_attribute();
  axis.set_name("axis");
  Op("Reshape", {"x", "wanted"}, "y");
  EXPECT_EQ(ToString(Ok(Ok(Imported()).Find("y")).shape()), "[batch, 2*time, 2]");
}

TEST_F(Onnx, AnInputThatDecidesAShapeMustBeGivenAndBecomesAConstant) {
  Input("x", kFloat32, {2, 3});
  Input("axes", kInt64, {1});
  Op("ReduceSum", {"x", "axes"}, "y");
  EXPECT_THAT(Imported(), FailsWith("depends on the value of the input \"axes\""));
  const Graph graph = Ok(Imported({.inputs = {{"axes", Tensor::Vector<int64_t>({1})}}}));
  EXPECT_EQ(ToString(Ok(graph.Find("y")).shape()), "[2, 1]");
  EXPECT_EQ(graph.inputs().size(), 1);
}

TEST_F(Onnx, OnlyWeightsAreTrained) {
  Input("x", kFloat32, {1, 1, 2});
  for (const char* name : {"scale", "shift", "mean", "variance"}) {
    Stored(name, Tensor::Vector({1.0F}));
  }
  Stored("half", Tensor::Scalar(0.5F));
  Stored("factors", Tensor::Vector({1.0F, 1.0F, 2.0F}));
  Op("Identity", {"variance"}, "same");
  Op("BatchNormalization", {"x", "scale", "shift", "mean", "same"}, "normal");
  Op("Mul", {"normal", "half"}, "halved");
  Op("Resize", {"halved", "", "factors"}, "y");
  const Graph graph = Ok(Imported());
  ASSERT_EQ(graph.parameters().size(), 2);
  EXPECT_EQ(graph.parameters()[1].name, "shift");
  EXPECT_EQ(graph.state().Names(), Names({"mean", "scale", "shift", "variance"}));
  Ok(Save(graph, folder / "again.pbtxt"));
  const Tensor x = MakeTensor({1, 1, 2}, {1, 3});
  EXPECT_TRUE(Near(Ok(Ok(CompileOutputs(Ok(Load(folder / "again.pbtxt")))).Run({{"x", x}}))[0],
                   {0.5, 0.5, 1.5, 1.5}, 1e-4));
}

TEST_F(Onnx, ALocalFunctionTakesItsCallersAttributes) {
  onnx::FunctionProto& function = *model.add_functions();
  function.set_name("Leak");
  function.add_input("in");
  function.add_output("out");
  onnx::AttributeProto& reference = *AddTo(function, "LeakyRelu", {"in"}, "out").add_attribute();
  reference.set_name("alpha");
  reference.set_ref_attr_name("slope");
  Stored("x", Tensor::Vector({-2.0F, 2.0F}));
  onnx::AttributeProto& slope = *Op("Leak", {"x"}, "y").add_attribute();
  slope.set_name("slope");
  slope.set_f(0.25);
  EXPECT_TRUE(Near(Ok(Ok(CompileOutputs(Ok(Imported()))).Run())[0], {-0.5, 2}));
  function.mutable_node(0)->set_op_type("Leak");
  EXPECT_THAT(Imported(), FailsWith("nest too deep: the limit \"nesting\" is 64"));
}

TEST_F(Onnx, UnsupportedOperatorsAreListedAtOnce) {
  Op("NonZero", {"x"}, "a");
  Op("Relu", {"a"}, "b");
  Op("Fused", {"b"}, "y").set_domain("com.example");
  EXPECT_THAT(
      Imported(),
      FailsWith("model.onnx: these operators are not supported: NonZero, com.example.Fused"));
}

TEST_F(Onnx, AnUnknownAttributeIsNotPassedOver) {
  Input("x", kFloat32, {2});
  Op("Relu", {"x"}, "y").add_attribute()->set_name("ceiling");
  EXPECT_THAT(Imported(), FailsWith("attribute \"ceiling\" is not supported"));
}

TEST_F(Onnx, ExternalDataStaysInsideTheFolder) {
  onnx::TensorProto& stored = Stored("y", Tensor::Vector({1.5F}));
  const TempFolder elsewhere;
  std::filesystem::create_symlink(elsewhere.Write("data", stored.raw_data()), folder / "link");
  folder.Write("data", stored.raw_data());
  stored.clear_raw_data();
  stored.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& location = *stored.add_external_data();
  location.set_key("location");
  location.set_value("data");
  EXPECT_EQ(Ok(Ok(Imported()).state().Get("y")).item(), 1.5);
  for (const std::string& outside : {std::string("link"), (elsewhere / "data").string()}) {
    location.set_value(outside);
    EXPECT_THAT(Imported(), FailsWith("outside the graph's folder"));
  }
}

TEST_F(Onnx, ExternalDataMayBeALinkIntoTheFolderThatTheModelIsALinkInto) {
  namespace fs = std::filesystem;
  onnx::TensorProto& stored = Stored("y", Tensor::Vector({1.5F}));
  for (const char* name : {"blobs/deeper", "snapshot"}) fs::create_directories(folder / name);
  for (const char* name : {"blobs/b", "blobs/deeper/c", "private"}) {
    folder.Write(name, stored.raw_data());
  }
  for (const auto& [name, target] : {std::pair("model.onnx", "../blobs/a"),
                                     {"data", "../blobs/b"},
                                     {"deeper", "../blobs/deeper/c"},
                                     {"private", "../private"},
                                     {"all", "../blobs"}}) {
    fs::create_symlink(target, folder / "snapshot" / name);
  }
  stored.clear_raw_data();
  stored.set_data_location(onnx::TensorProto::EXTERNAL);
  stored.add_external_data()->set_key("location");
  const auto with_data = [&](const std::string& location) {
    stored.mutable_external_data(0)->set_value(location);
    folder.Write("blobs/a", model.SerializeAsString());
    return Load(folder / "snapshot/model.onnx");
  };
  EXPECT_EQ(Ok(Ok(with_data("data")).state().Get("y")).item(), 1.5);
  for (const std::string& outside :
       Names{"private", "deeper", "all/b", "../blobs/b", "../private", folder / "blobs/b"}) {
    EXPECT_THAT(with_data(outside), FailsWith("outside the graph's folder")) << outside;
  }
}

TEST_F(Onnx, AGivenValueReplacesAnInputsDefault) {
  Input("x", kFloat32, {2});
  Input("shift", kFloat32, {"n"});
  Stored("shift", Tensor::Vector({1.0F, 2.0F}));
  Op("Add", {"x", "shift"}, "y");
  const Tensor x = MakeTensor({2}, {10, 20});
  EXPECT_TRUE(Near(ResultOf(Ok(Imported()), x), {11, 22}));
  const Graph given = Ok(Imported({.inputs = {{"shift", Tensor::Vector({5.0, 7.0})}}}));
  EXPECT_TRUE(Near(ResultOf(given, x), {15, 27}));
  EXPECT_THAT(given.parameters(), testing::IsEmpty());
  EXPECT_THAT(Imported({.inputs = {{"shift", Tensor::Scalar(5.0)}}}),
              FailsWith("must be float32[n]"));
}

TEST_F(Onnx, SqueezeWithoutAxesNeverKeepsANamedAxisOfOne) {
  Input("x", kBool, {"batch", 1, 2});
  Op("Squeeze", {"x"}, "y");
  const Tensor one(kBool, {1, 1, 2});
  const Graph graph = Ok(Imported());
  EXPECT_EQ(ResultOf(graph, Tensor(kBool, {3, 1, 2})).shape(), Extents({3, 2}));
  EXPECT_THAT(Ok(CompileOutputs(graph)).Run({{"x", one}}), FailsWith("the axis batch, which is 1"));
  EXPECT_EQ(ResultOf(Ok(Imported({.inputs = {{"x", one}}})), one).shape(), Extents({2}));
}

TEST_F(Onnx, ResizeAlignsTheCornersOfTheWholeResult) {
  Input("x", kFloat32, {"n"});
  Stored("scale", Tensor::Vector({0.5F}));
  onnx::NodeProto& resize = Op("Resize", {"x", "", "scale"}, "y");
  Attribute(resize, "mode").set_s("linear");
  Attribute(resize, "coordinate_transformation_mode").set_s("align_corners");
  const Graph graph = Ok(Imported());
  EXPECT_TRUE(Near(ResultOf(graph, MakeTensor({7}, {0, 1, 2, 3, 4, 5, 6})), {0, 3, 6}));
  EXPECT_TRUE(Near(ResultOf(graph, MakeTensor({3}, {4, 5, 6})), {4}));
}

TEST_F(Onnx, ResizeFindsATieInTheMiddleAndCopiesWhenTheShapeStays) {
  Input("x", kFloat32, {14});
  Stored("size", Tensor::Vector<int64_t>({1}));
  Stored("scale", Tensor::Vector({1.07F}));
  onnx::NodeProto& resize = Op("Resize", {"x", "", "", "size"}, "y");
  onnx::AttributeProto& rounding = Attribute(resize, "nearest_mode");
  rounding.set_s("round_prefer_ceil");
  const Tensor x = MakeTensor({14}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13});
  EXPECT_TRUE(Near(ResultOf(Ok(Imported()), x), {7}));
  rounding.set_s("floor");
  resize.set_input(2, "scale");
  resize.set_input(3, "");
  EXPECT_TRUE(Near(ResultOf(Ok(Imported()), x), x.ToDoubles()));
}

TEST_F(Onnx, ResizeByAThirdTakesEveryThirdElement) {
  Input("x", kFloat32, {12});
  Stored("scale", Tensor::Vector({1.0F / 3}));
  onnx::NodeProto& resize = Op("Resize", {"x", "", "scale"}, "y");
  Attribute(resize, "nearest_mode").set_s("floor");
  Attribute(resize, "coordinate_transformation_mode").set_s("asymmetric");
  const Tensor x = MakeTensor({12}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  EXPECT_TRUE(Near(ResultOf(Ok(Imported()), x), {0, 3, 6, 9}));
}

TEST_F(Onnx, NodesMayComeInAnyOrderButNotInACycle) {
  Input("x", kFloat32, {1});
  Op("Sub", {"square", "x"}, "y");
  onnx::NodeProto& square = Op("Mul", {"x", "x"}, "square");
  EXPECT_TRUE(Near(ResultOf(Ok(Imported()), MakeTensor({1}, {3})), {6}));
  square.set_input(0, "y");
  EXPECT_THAT(Imported(), FailsWith("form a cycle"));
}

TEST_F(Onnx, OnlyActivationsWithParametersUseThemUp) {
  Input("x", kFloat32, {1, 1, 1});
  Stored("w", MakeTensor({1, 4, 1}, {1, 2, 3, 4}));
  onnx::NodeProto& lstm = Op("LSTM", {"x", "w", "w"}, "y");
  onnx::AttributeProto& activations = Attribute(lstm, "activations");
  for (const char* name : {"HardSigmoid", "Softsign", "Affine"}) activations.add_strings(name);
  Attribute(lstm, "activation_alpha").mutable_floats()->Add(0.125);
  lstm.mutable_attribute(1)->add_floats(2);
  const double cell = 0.625 * 0.8;
  EXPECT_TRUE(Near(ResultOf(Ok(Imported()), MakeTensor({1, 1, 1}, {1})), {0.75 * 2 * cell}));
}

TEST_F(Onnx, ALinearClassifiersCoefficientsAreParameters) {
  const auto floats = [](onnx::NodeProto& node, const char* name, const Numbers& values) {
    node.set_domain("ai.onnx.ml");
    Attribute(node, name).mutable_floats()->Assign(values.begin(), values.end());
  };
  Input("x", kFloat32, {"batch", 2});
  onnx::NodeProto& scaler = Op("Scaler", {"x"}, "scaled");
  floats(scaler, "offset", {1, 2});
  floats(scaler, "scale", {2, 0.5});
  onnx::NodeProto& classifier = Op("LinearClassifier", {"scaled"}, "label");
  classifier.add_output("scores");
  floats(classifier, "coefficients", {1, 2, 3, 4});
  floats(classifier, "intercepts", {0.5, 0});
  Attribute(classifier, "classlabels_ints").add_ints(7);
  classifier.mutable_attribute(2)->add_ints(9);
  Op("ZipMap", {"scores"}, "y").set_domain("ai.onnx.ml");
  const Graph graph = Ok(Imported());
  const Tensor x = MakeTensor({2, 2}, {2, 4, 1, 2});
  EXPECT_TRUE(Near(ResultOf(graph, x), {4.5, 10, 0.5, 0}));
  EXPECT_TRUE(Near(Compute(graph, {Ok(graph.Find("label"))}, {{"x", x}})[0], {9, 7}));
  EXPECT_EQ(NamesOf(graph.parameters()),
            Names({"LinearClassifier.coefficients", "LinearClassifier.intercepts"}));
}

TEST_F(Onnx, AGradientPassesStraightThroughQuantizationUnlessItSaturates) {
  Input("x", kFloat32, {4});
  Stored("scale", Tensor::Vector({0.5F}));
  Stored("zero", MakeTensor({}, {10}, kUint8));
  Stored("row", Tensor::Vector<int64_t>({1, 4}));
  Stored("w", MakeTensor({4, 1}, {11, 12, 13, 14}, kUint8));
  Op("QuantizeLinear", {"x", "scale", "zero"}, "levels");
  Op("Reshape", {"levels", "row"}, "moved");
  Op("DequantizeLinear", {"moved", "scale", "zero"}, "y");
  Op("MatMulInteger", {"moved", "w", "zero", "zero"}, "sum");
  Attribute(Op("Cast", {"sum"}, "product"), "to").set_i(onnx::TensorProto::FLOAT);
  const Graph graph = Ok(Imported());
  const Tensor x = MakeTensor({4}, {-kInf, -5.2, 1.3, 200});
  const auto slopes = [&](const char* name) {
    return Compute(graph, {Grad(Sum(Ok(graph.Find(name))), Ok(graph.Find("x")))}, {{"x", x}})[0];
  };
  EXPECT_TRUE(Near(ResultOf(graph, x), {-5, -5, 1.5, 122.5}));
  EXPECT_TRUE(Near(slopes("y"), {0, 1, 1, 0}));
  EXPECT_TRUE(Near(slopes("product"), {0, 4, 6, 0}));
  EXPECT_THAT(graph.parameters(), testing::IsEmpty());
}

TEST_F(Onnx, AScatterThatMultipliesHasItsSlopesAtZeros) {
  Input("x", kFloat32, {4});
  Stored("data", Tensor::Vector({2.0F, 3.0F, 5.0F}));
  Stored("indices", Tensor::Vector<int64_t>({2, 0, 2, 2}));
  Attribute(Op("ScatterElements", {"data", "indices", "x"}, "y"), "reduction").set_s("mul");
  const Graph graph = Ok(Imported());
  const Tensor x = MakeTensor({4}, {7, kInf, 0, 2});
  EXPECT_TRUE(Near(ResultOf(graph, x), {kInf, 3, 0}));
  const Value slopes = Grad(Sum(Ok(graph.Find("y"))), Ok(graph.Find("x")));
  EXPECT_TRUE(Near(Compute(graph, {slopes}, {{"x", x}})[0], {0, 2, 70, 0}));
}

TEST_F(Onnx, AGridOnPixelCentresStillHasASlope) {
  Input("x", kFloat32, {"batch", 2, 3});
  Stored("size", Tensor::Vector<int64_t>({1, 1, 1, 3}));
  Stored("image", MakeTensor({1, 1, 1, 3}, {1, 3, 9}));
  Attribute(Op("AffineGrid", {"x", "size"}, "grid"), "align_corners").set_i(1);
  Attribute(Op("GridSample", {"image", "grid"}, "y"), "align_corners").set_i(1);
  const Graph graph = Ok(Imported());
  const Tensor identity = MakeTensor({1, 2, 3}, {1, 0, 0, 0, 1, 0});
  EXPECT_TRUE(Near(ResultOf(graph, identity), {1, 3, 9}));
  const Value slopes = Grad(Sum(Ok(graph.Find("y"))), Ok(graph.Find("x")));
  EXPECT_TRUE(Near(Compute(graph, {slopes}, {{"x", identity}})[0], {-11, 0, -1, 0, 0, 0}));
}

TEST_F(Onnx, RoiAlignTakesMoreSamplesInALargerRegion) {
  Input("x", kFloat32, {"regions", 4});
  Stored("image", MakeTensor({1, 1, 1, 4}, {1, 2, 4, 8}));
  Stored("batch", Tensor::Vector<int64_t>({0, 0}));
  Op("RoiAlign", {"image", "x", "batch"}, "y");
  const Graph graph = Ok(Imported());
  EXPECT_TRUE(Near(ResultOf(graph, MakeTensor({2, 4}, {0, 0, 4, 1, 2, 0, 3, 1})), {3.75, 4}));
  const Tensor x = MakeTensor({2, 4}, {0.3, 0.1, 3.6, 0.8, 1.2, 0.2, 2.9, 0.7});
  EXPECT_TRUE(Ok(CheckGradients(graph, {Ok(graph.Find("y"))}, {{"x", x}}, {.order = 1})).passed);
}

}  // namespace
}  // namespace pullback
