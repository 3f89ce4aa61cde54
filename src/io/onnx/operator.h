// What the import of one operator works with.
#pragma once

#include <map>
#include <set>

#include "graph/apply.h"
#include "io/onnx/static_values.h"
#include "io/onnx/tensors.h"
#include "ops/control/subgraphs.h"
#include "ops/rules.h"
#include "pullback/ops.h"

namespace pullback::internal {

// A variable of batch normalization. A layer that is called twice updates it twice in one run.
struct RunningStatistic {
  Value variable;
  Value latest;
  int calls_left;
};

// What an operator may ask of the importer.
class OnnxContext {
 public:
  virtual ~OnnxContext() = default;

  // A value that must be known now. An input or an initializer that it needs becomes a constant.
  virtual const StaticValue& Known(Value value) = 0;
  // The same if the graph alone tells it, and otherwise null.
  virtual const StaticValue* IfKnown(Value value) = 0;
  // For a condition on sizes, 1 or 0, that decides a rank. The node is imported for each answer
  // that matters, so ask before adding anything. `otherwise` is for a run whose answer was not
  // imported.
  virtual bool Holds(const Dim& condition, const std::string& otherwise) = 0;
  // Whether the result of broadcasting unrelated sizes may be the larger, and not just the first.
  virtual bool TakesTheLarger() = 0;
  virtual bool HasFixedSizes() const = 0;
  // If the value is an initializer, it will not be trained. Null unless this node can update it.
  virtual RunningStatistic* AsStatistic(Value value) = 0;
  // For a layer that acts differently in training. One that the model has in inference beside
  // others in training was frozen on purpose. Every other follows the program.
  virtual bool FollowsTheMode(bool in_training) = 0;
  virtual Values ImportSubgraph(const onnx::GraphProto& graph, const Values& arguments) = 0;
  virtual Tensor Read(const onnx::TensorProto& message) = 0;
};

// One node. Its inputs are in the dtypes that they are computed in. Its methods throw Error.
class OnnxNode {
 public:
  bool Has(size_t input) const { return input < inputs.size() && inputs[input].ok(); }
  Value operator[](size_t input) const;

  // Inputs that must be known now.
  Shape Dims(size_t input) const { return context.Known((*this)[input]).ToDims(); }
  Dim Size(size_t input) const { return context.Known(Reshape((*this)[input], {})).ToDims()[0]; }
  Ints Integers(size_t input) const;
  int64_t Integer(size_t input) const;
  std::vector<double> Numbers(size_t input) const;

  // Null if there is none. An attribute that nothing asks for makes the node an error, since its
  // meaning would be lost.
  const onnx::AttributeProto* Find(const std::string& name) const;
  const onnx::AttributeProto& Attribute(const std::string& name) const;
  int64_t Int(const std::string& name, int64_t fallback) const;
  bool Flag(const std::string& name, bool fallback = false) const {
    return Int(name, fallback) != 0;
  }
  double Float(const std::string& name, double fallback) const;
  std::string String(const std::string& name, const std::string& fallback) const;
  Ints List(const std::string& name, const Ints& fallback = {}) const;
  std::vector<double> Floats(const std::string& name) const;
  // What was an attribute in early opsets and is an input in later ones.
  Ints ListOrInput(const std::string& name, size_t input, const Ints& fallback = {}) const;
  // The attribute "axis", as an axis of the first input.
  int64_t Axis(int64_t fallback) const {
    return NormalizeAxis(Int("axis", fallback), (*this)[0].shape());
  }

  OnnxContext& context;
  Builder& builder;
  int64_t opset;
  Values inputs;                // An optional one that is left out is empty.
  std::vector<DType> declared;  // The inputs' dtypes in the model.
  size_t output_count;
  std::map<std::string, const onnx::AttributeProto*> attributes;
  mutable std::set<std::string> asked = {};
  // For each input that has been quantized, the same numbers as floats, through which a gradient
  // passes. It is empty for the others. An operator may give such floats for its results too.
  Values levels = {};
  mutable std::map<size_t, Value> result_levels = {};
};

using OnnxCall = const OnnxNode&;

struct OnnxOperator {
  static constexpr int kOwnDType = -1;

  template <std::invocable<const OnnxNode&> Function>
  OnnxOperator(Function import, int typed_input = 0)
      : import(std::move(import)), typed_input(typed_input) {}

  std::function<OneOrMore<Values>(const OnnxNode&)> import;
  // Results in the computed dtype of this input have its declared dtype too.
  int typed_input;
};

using OnnxOperators = std::map<std::string, OnnxOperator, std::less<>>;

// Each family is defined in the file of its name.
OnnxOperators ElementwiseOperators();
OnnxOperators GeneratorOperators();
OnnxOperators ShapeOperators();
OnnxOperators IndexingOperators();
OnnxOperators ReductionOperators();
OnnxOperators SlidingOperators();
OnnxOperators ResizeOperators();
OnnxOperators NormalizationOperators();
OnnxOperators AttentionOperators();
OnnxOperators RecurrentOperators();
OnnxOperators ControlFlowOperators();
OnnxOperators SamplingOperators();
OnnxOperators FourierOperators();
OnnxOperators QuantizationOperators();
OnnxOperators TorchOperators();  // In torch/training.cc.

// A vector, as an array of `rank` axes that varies along one of them.
Value AlongAxis(Value vector, int64_t axis, int64_t rank);
// first, first + 1, ..., end − 1.
Ints AxesFrom(int64_t first, int64_t end);
// Keys's weight for an element at a distance, with this slope at a distance of 1.
Value CubicKernel(Value distance, double slope);
// Gather, with other indices for each position of the first axis. `axis` counts that one.
Value GatherEach(Value x, Value indices, int64_t axis);
// Keeps the low bits, as ONNX does when an integer does not fit.
Value Wrapped(Value integers, DType dtype);

}  // namespace pullback::internal
