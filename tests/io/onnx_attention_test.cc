#include "support/onnx_model.h"

namespace pullback {
namespace {

// Four heads of queries, x, and two of keys and values.
class ExportedAttention : public OnnxModelTest {
 protected:
  ExportedAttention() {
    Input("x", kFloat32, {1, 4, 130, 2});
    Stored("keys", RandomTensor({1, 2, 1, 130, 2}, 1));
    Stored("values", RandomTensor({1, 2, 1, 130, 2}, 2));
    Stored("root", Tensor::Scalar(0.8F));
    Stored("zero", Tensor::Scalar(0.0F));
    Stored("lowest", Tensor::Scalar(std::numeric_limits<float>::lowest()));
    Stored("noise", RandomTensor({130, 130}, 3));
    Op("Less", {"noise", "zero"}, "allowed");
    for (const std::string name : {"keys", "values"}) {
      Reshaped("Expand", name, {1, 2, 2, 130, 2}, name + "_twice");
      Reshaped("Reshape", name + "_twice", {1, 4, 130, 2}, name + "_by_head");
    }
    Reshaped("Reshape", "keys_by_head", {4, 130, 2}, "flat");
    onnx::AttributeProto& order = Attribute(Op("Transpose", {"flat"}, "turned"), "perm");
    order.set_type(onnx::AttributeProto::INTS);
    for (const int axis : {0, 2, 1}) order.add_ints(axis);
    Reshaped("Reshape", "turned", {1, 4, 2, 130}, "transposed");
  }

  // With the weights named "weights". A Relu on those changes no number, and hides the pattern.
  void ExpectAttention(int64_t count) {
    Op("Relu", {"weights"}, "disguised");
    onnx::NodeProto& last = Op("MatMul", {"disguised", "values_by_head"}, "y");
    const auto results = [](const Graph& graph) {
      const Value y = Ok(graph.Find("y"));
      Values all = Grad(Sum(Square(y)), Values{Ok(graph.Find("x")), Ok(graph.Find("keys"))});
      all.push_back(y);
      return Compute(graph, all, {{"x", RandomTensor({1, 4, 130, 2}, 4)}});
    };
    const std::vector<Tensor> expected = results(Ok(Imported()));
    last.set_input(0, "weights");
    const Graph graph = Ok(Imported());
    EXPECT_EQ(graph.CountOps()["Attention"], count);
    for (size_t i = 0; const Tensor& actual : results(graph)) {
      EXPECT_TRUE(Near(actual, expected[i].ToDoubles(), 1e-5)) << i;
      ++i;
    }
  }

 private:
  void Reshaped(const std::string& op, const std::string& x, const Numbers& shape,
                const std::string& y) {
    Stored(y + "_shape", MakeTensor({std::ssize(shape)}, shape, kInt64));
    Op(op, {x, y + "_shape"}, y);
  }
};

TEST_F(ExportedAttention, IsFoundAsPyTorchWritesItsFusedOp) {
  Op("Mul", {"x", "root"}, "scaled_queries");
  Op("Mul", {"transposed", "root"}, "scaled_keys");
  Op("MatMul", {"scaled_queries", "scaled_keys"}, "products");
  Op("Where", {"allowed", "zero", "lowest"}, "mask");
  Op("Add", {"products", "mask"}, "scores");
  Op("Softmax", {"scores"}, "unguarded");
  Op("IsNaN", {"unguarded"}, "empty");
  Op("Where", {"empty", "zero", "unguarded"}, "weights");
  ExpectAttention(1);
}

TEST_F(ExportedAttention, IsFoundWithALearnedBiasAndAFill) {
  Op("MatMul", {"x", "transposed"}, "products");
  Op("Add", {"noise", "products"}, "biased");
  Op("Div", {"biased", "root"}, "scaled");
  Op("Where", {"allowed", "lowest", "scaled"}, "scores");
  Op("Softmax", {"scores"}, "weights");
  ExpectAttention(1);
}

TEST_F(ExportedAttention, IsNotFoundWhereAFillLeavesSomeWeight) {
  Op("MatMul", {"x", "transposed"}, "products");
  Op("Where", {"allowed", "products", "zero"}, "scores");
  Op("Softmax", {"scores"}, "weights");
  ExpectAttention(0);
}

}  // namespace
}  // namespace pullback
