#include "absl/container/flat_hash_map.h"
#include "graph/state_store.h"
#include "graph/stateful.h"
#include "io/onnx/input_sizes.h"
#include "io/onnx/model.h"
#include "io/onnx/onnx.h"
#include "io/onnx/quantization.h"
#include "io/onnx/size_cases.h"
#include "ops/control/cond.h"

namespace pullback::internal {
namespace {

// These change neither the shapes nor, beyond rounding and the choice of random draws, the values.
constexpr std::array<std::string_view, 10> kIgnoredAttributes = {
    "consumed_inputs", "hidden_size", "kernel_shape",      "output_sequence", "round_mode",
    "saturate",        "seed",        "softmax_precision", "sorted",          "stash_type"};

// What only shows once the nodes have been seen.
struct Findings {
  bool operator==(const Findings&) const = default;

  std::map<std::string, Role> roles;  // Of the inputs and arrays that are not what they seemed.
  DimBindings fixed_sizes;
  bool in_training = false;  // Whether the model has any layer so.
  bool takes_the_larger = true;
};

SizeCases::Outputs OutputsOf(const onnx::GraphProto& graph) {
  SizeCases::Outputs outputs;
  for (const onnx::ValueInfoProto& output : graph.output()) {
    const auto& type = output.type().tensor_type();
    outputs[output.name()] =
        type.has_shape() ? std::optional(type.shape().dim_size()) : std::nullopt;
  }
  return outputs;
}

// One element of a named axis may not exist. Where the model states that it does, the output
// keeps a plain 1, which broadcasts.
Value WithStatedOnes(Value x, const Shape& stated) {
  Shape shape = x.shape();
  for (size_t axis = 0; axis < shape.size() && shape.size() == stated.size(); ++axis) {
    const Dim& size = shape[axis];
    if (stated[axis] == 1 && !size.is_known() && MinDim(size, 1) == size) shape[axis] = 1;
  }
  return ReshapeIfNeeded(x, shape);
}

class Importer : public NodeImporter {
 public:
  Importer(OnnxModel& model, const LoadOptions& options, Builder& builder, Findings& findings)
      : model_(model),
        options_(options),
        builder_(builder),
        findings_(findings),
        statics_(builder.ops()),
        cases_(*this, builder),
        given_sizes_(GivenSizes(model.graph(), options.inputs)) {}

  bool took_the_larger() const { return took_the_larger_; }

  void Run() {
    onnx::GraphProto& graph = model_.graph();
    Scope top = {.opset = Within(model_.path().string(), [&] { return model_.Opset(); })};
    const Override current(scope_, &top);
    for (const onnx::ValueInfoProto& input : graph.input()) inputs_.insert(input.name());
    for (const StoredArray& array : model_.arrays()) ++arrays_of_[array.data];
    for (const StoredArray& array : model_.arrays()) {
      if (inputs_.contains(array.value) && options_.inputs.contains(array.value)) {
        findings_.roles[array.value] = Role::kConstant;
      } else {
        Entry(
            "initializer", array.name, [&] { Define(array.value, AddArray(array)); },
            model_.ScopeOf(array.value));
      }
    }
    for (const onnx::ValueInfoProto& input : graph.input()) {
      if (!top.values.contains(input.name())) {
        Entry("Input", input.name(), [&] { Define(input.name(), AddInput(input)); });
      }
    }
    cases_.AddNodes(*scope_, graph.node(), OutputsOf(graph));
    for (const onnx::ValueInfoProto& output : graph.output()) {
      Entry("Output", output.name(), [&] {
        const Item item = Lookup(output.name());
        const int stated = output.type().tensor_type().elem_type();
        const DType dtype = stated == 0 || Computed(FromOnnx(stated)) != item.value.dtype()
                                ? item.declared
                                : FromOnnx(stated);
        builder_.DeclareOutput(
            output.name(), CastIfNeeded(WithStatedOnes(item.value, StatedShape(output)), dtype));
      });
    }
  }

  const StaticValue& Known(Value value) override {
    std::string missing;
    const StaticValue* known = statics_.Of(value, [&](const Node& leaf) -> std::optional<Tensor> {
      const std::string& name = LeafName(leaf);
      const bool is_input = leaf.op->primitive == Primitive::kInput;
      if (is_input && !options_.inputs.contains(name)) return missing = name, std::nullopt;
      findings_.roles[name] = Role::kConstant;
      return is_input ? Given(name, leaf.types[0]) : Unwrap(builder_.state().Get(name));
    });
    Require(known != nullptr || missing.empty(), "a shape depends on the value of the input \"",
            missing, "\"; give that input when the model is loaded");
    Require(known != nullptr, "a shape depends on the data, which is not supported");
    return *known;
  }

  const StaticValue* IfKnown(Value value) override {
    return statics_.Of(value, [](const Node&) { return std::optional<Tensor>(); });
  }

  bool Holds(const Dim& condition, const std::string& otherwise) override {
    if (condition.is_known()) return condition != 0;
    const auto fact = scope_->facts.find(condition.ToString());
    if (fact == scope_->facts.end()) throw OpenCondition(condition, otherwise);
    return fact->second;
  }

  void Rely(const Dim& condition) override {
    if (condition.Bind(given_sizes_) != 0) return;
    for (const std::string& name : condition.Names()) {
      if (given_sizes_.contains(name)) findings_.fixed_sizes[name] = given_sizes_[name];
    }
  }

  bool TakesTheLarger() override { return took_the_larger_ = findings_.takes_the_larger; }
  bool HasFixedSizes() const override { return !findings_.fixed_sizes.empty(); }

  RunningStatistic* AsStatistic(Value value) override {
    const auto found = statistics_.find(value.id());
    if (found != statistics_.end() && scope_->depth == 0) return &found->second;
    const Node* node = &NodeOf(value);
    while (node->op->Has(Trait::kCopies) || node->op->primitive == Primitive::kCast) {
      node = &builder_.nodes()[node->operands[0].node];
    }
    if (node->op->primitive == Primitive::kParameter) {
      findings_.roles.emplace(LeafName(*node), Role::kVariable);
    }
    return nullptr;
  }

  bool FollowsTheMode(bool in_training) override {
    findings_.in_training |= in_training;
    return in_training == findings_.in_training;
  }

  Values ImportSubgraph(const onnx::GraphProto& graph, const Values& arguments) override {
    Require(graph.input_size() == std::ssize(arguments), "a subgraph must have ", arguments.size(),
            " inputs, not ", graph.input_size());
    Scope inner = scope_->Inner();
    const Override current(scope_, &inner);
    for (const onnx::TensorProto& stored : graph.initializer()) {
      Define(stored.name(), Widened(builder_.AddConstant(Read(stored))));
    }
    for (int i = 0; i < graph.input_size(); ++i) {
      Define(graph.input(i).name(), Widened(arguments[i]));
    }
    cases_.AddNodes(*scope_, graph.node(), OutputsOf(graph));
    Values results;
    for (const onnx::ValueInfoProto& output : graph.output()) {
      results.push_back(Lookup(output.name()).value);
    }
    return results;
  }

  // A small file can name the same external data any number of times.
  Tensor Read(const onnx::TensorProto& message) override {
    const Type type = {FromOnnx(message.data_type()),
                       Shape(message.dims().begin(), message.dims().end())};
    RequireValidShape(type.shape);
    RequireMemory("the tensors", bytes_read_ += type.Bytes().size(), options_.limits);
    return ReadOnnxTensor(message, model_.path());
  }

 private:
  using Item = OnnxItem;
  using Items = std::vector<Item>;
  using Scope = OnnxScope;
  using NamedAttributes = decltype(OnnxNode::attributes);

  // Beside a scope, the name takes the place of a line in the file.
  void Entry(const std::string& kind, const std::string& name, absl::FunctionRef<void()> add,
             const std::string& scope = "") {
    const std::string file = model_.path().string();
    const Override current(
        builder_.context.origin,
        std::make_shared<const Origin>(scope.empty() ? Origin{file, kind, name}
                                                     : Origin{Text(file, ":", name), kind, scope}));
    Within([&] { return builder_.context.origin->ToString(); }, add);
  }

  static Item Widened(Value value) {
    Require(value.ok(), "an input is missing");
    return {CastIfNeeded(value, Computed(value.dtype())), value.dtype()};
  }

  // The main graph's values keep their names, for Find and CallGraph.
  void Define(const std::string& name, Item item) {
    if (name.empty()) return;
    for (auto [check, end] = scope_->checks.equal_range(name); check != end; ++check) {
      const Value holds = DimValue(builder_, check->second.condition, kInt64) != 0;
      item.value = CheckAnyDType(item.value, holds, check->second.message);
    }
    if (scope_->depth == 0 && !builder_.names().contains(name)) {
      if (item.value.id().result != 0 || item.value.id().node <= last_named_) {
        item.value = Copy(item.value);
      }
      builder_.Name(name, item.value);
    }
    if (scope_->depth == 0) last_named_ = std::max(last_named_, item.value.id().node);
    Require(scope_->values.emplace(name, item).second, "the name \"", name, "\" is already taken");
  }

  void Define(Scope& scope, const std::string& name, Item item) override {
    const Override current(scope_, &scope);
    Define(name, item);
  }

  Item Lookup(const std::string& name) const {
    for (const Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) {
        return found->second;
      }
    }
    Fail("nothing before it is named \"", name, "\"");
  }

  Item AddArray(const StoredArray& array) {
    using enum StoredArray::Layout;
    const onnx::TensorProto& stored = *array.data;
    if (array.role == Role::kConstant) return Widened(builder_.AddConstant(Read(stored)));
    const DType dtype = FromOnnx(stored.data_type());
    const Shape shape(stored.dims().begin(), stored.dims().end());
    RequireValidShape(shape);
    Shape own_shape = array.layout == kFromVector ? Shape{ElementCount(shape)} : shape;
    if (array.layout == kTransposed) std::ranges::reverse(own_shape);
    Value& held = held_[array.name];
    if (!held.ok()) held = AddToState(array, {Computed(dtype), own_shape});
    if (array.batch_norms > 0) statistics_[held.id()] = {held, held, array.batch_norms};
    return {array.layout == kTransposed ? Transpose(held, {1, 0}) : ReshapeIfNeeded(held, shape),
            dtype};
  }

  Value AddToState(const StoredArray& array, const Type& type) {
    const auto found = findings_.roles.find(array.name);
    const Role role = found == findings_.roles.end() ? array.role : found->second;
    if (role == Role::kConstant) {
      return builder_.AddConstant(Unwrap(builder_.state().Get(array.name)));
    }
    const Value leaf = AddStateful(builder_, role == Role::kParameter ? "Parameter" : "Variable",
                                   array.name, type, [&] { return Take(array, type); });
    if (role != Role::kParameter || array.no_gradient.empty()) return leaf;
    return builder_.Add(
        "PreventGradient", {leaf},
        {{"message", Text("\"", array.name, "\" has no gradient: ", array.no_gradient)}});
  }

  // The state outlasts a pass, so the message need not hold the weights a second time.
  Tensor Take(const StoredArray& array, const Type& type) {
    Tensor tensor = Read(*array.data);
    if (arrays_of_[array.data] == 1) std::string().swap(*array.data->mutable_raw_data());
    if (array.layout != StoredArray::Layout::kSame) {
      const Extents shape = ToExtents(type.shape);
      const Extents strides = shape.size() == 2 ? Extents{1, shape[0]} : Extents{1};
      tensor = Tensor(TensorView(tensor.dtype(), tensor.data(), shape, strides));
    }
    return tensor;
  }

  Tensor Given(const std::string& name, const Type& type) const {
    const Tensor& given = options_.inputs.at(name);
    Require(IsFloat(given.dtype()) == IsFloat(type.dtype) &&
                MayBeEqual(type.shape, ToShape(given.shape())),
            "input \"", name, "\" must be ", type, ", not ", TypeOf(given));
    return given.Cast(type.dtype);
  }

  Item AddInput(const onnx::ValueInfoProto& input) {
    Require(input.type().has_tensor_type(),
            "sequences, maps and optional values are not supported");
    const auto& stated = input.type().tensor_type();
    Type type = {FromOnnx(stated.elem_type()), StatedShape(input)};
    const auto given = options_.inputs.find(input.name());
    Require(stated.has_shape() || given != options_.inputs.end(),
            "its rank is unknown; give this input when the model is loaded");
    if (!stated.has_shape()) type.shape = ToShape(given->second.shape());
    for (Dim& dim : type.shape) dim = dim.Bind(findings_.fixed_sizes);
    if (findings_.roles.contains(input.name())) {
      return Widened(builder_.AddConstant(Given(input.name(), type)));
    }
    return Widened(builder_.AddNamedLeaf("Input", input.name(), type));
  }

  void OnBehalfOf(const onnx::NodeProto& node, absl::FunctionRef<void()> add) override {
    Entry(node.op_type(), node.name(), add,
          node.output().empty() ? "" : model_.ScopeOf(node.output(0)));
  }

  void AddNode(Scope& scope, const onnx::NodeProto& node) override {
    const Override current(scope_, &scope);
    OnBehalfOf(node, [&] {
      const Limits& limits = options_.limits;
      if (scope_->depth > limits.nesting) {
        FailAtLimit("functions and subgraphs nest too deep", "nesting", limits.nesting);
      }
      if (++node_count_ > limits.nodes) {
        FailAtLimit("there are too many nodes", "nodes", limits.nodes);
      }
      Items inputs;
      for (const std::string& name : node.input()) {
        inputs.push_back(name.empty() ? Item() : Lookup(name));
      }
      const OnnxOperator* op = model_.OperatorOf(node);
      const Items results = op != nullptr ? ApplyOperator(*op, node, inputs)
                                          : Inline(*model_.FunctionOf(node), node, inputs);
      Require(node.output_size() <= std::ssize(results), "it has only ", results.size(),
              " outputs");
      for (int i = 0; i < node.output_size(); ++i) Define(node.output(i), results[i]);
    });
  }

  NamedAttributes AttributesOf(const onnx::NodeProto& node) const {
    NamedAttributes attributes;
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.ref_attr_name().empty()) {
        attributes[attribute.name()] = &attribute;
      } else if (scope_->attributes.contains(attribute.ref_attr_name())) {
        attributes[attribute.name()] = scope_->attributes.at(attribute.ref_attr_name());
      }
    }
    return attributes;
  }

  Items ApplyOperator(const OnnxOperator& op, const onnx::NodeProto& message, const Items& inputs) {
    OnnxNode node = {*this,
                     builder_,
                     scope_->opset,
                     {},
                     {},
                     static_cast<size_t>(message.output_size()),
                     AttributesOf(message)};
    for (const auto& [value, declared, levels] : inputs) {
      node.inputs.push_back(value);
      node.declared.push_back(declared);
      node.levels.push_back(levels);
    }
    const Values computed = op.import(node);
    CarryLevels(message.op_type(), op, node);
    for (const auto& [name, attribute] : node.attributes) {
      Require(node.asked.contains(name) || std::ranges::count(kIgnoredAttributes, name) > 0,
              "attribute \"", name, "\" is not supported");
    }
    Items results;
    for (const Value result : computed) {
      Item& item = results.emplace_back(Widened(result));
      item.levels = node.result_levels[results.size() - 1];
      if (op.typed_input == OnnxOperator::kOwnDType || !node.Has(op.typed_input) ||
          result.dtype() != node[op.typed_input].dtype()) {
        continue;
      }
      item.declared = node.declared[op.typed_input];
      if (item.declared == kInt8 || item.declared == kUint8) {
        item.value = Wrapped(result, item.declared);
      }
    }
    return results;
  }

  Items Inline(const OnnxModel::LocalFunction& function, const onnx::NodeProto& call,
               Items inputs) {
    Scope inner = {.opset = model_.Opset(function.body),
                   .depth = scope_->depth + 1,
                   .attributes = AttributesOf(call),
                   .facts = scope_->facts};
    for (const onnx::AttributeProto& fallback : function.defaults) {
      inner.attributes.emplace(fallback.name(), &fallback);
    }
    const Override current(scope_, &inner);
    inputs.resize(function.body->input_size());
    for (int i = 0; i < function.body->input_size(); ++i) {
      Define(function.body->input(i), inputs[i]);
    }
    SizeCases::Outputs outputs;
    for (const std::string& name : function.body->output()) outputs[name];
    cases_.AddNodes(inner, function.body->node(), outputs);
    Items results;
    for (const std::string& name : function.body->output()) results.push_back(Lookup(name));
    for (const Item& result : results) builder_.RequireOwn(result.value);
    return results;
  }

  OnnxModel& model_;
  const LoadOptions& options_;
  Builder& builder_;
  Findings& findings_;
  StaticValues statics_;
  SizeCases cases_;
  DimBindings given_sizes_;
  bool took_the_larger_ = false;
  Scope* scope_ = nullptr;
  std::set<std::string> inputs_;
  std::map<const onnx::TensorProto*, int> arrays_of_;
  std::map<std::string, Value> held_;  // By the name in the state.
  absl::flat_hash_map<ValueId, RunningStatistic> statistics_;
  int64_t node_count_ = 0;
  int64_t bytes_read_ = 0;
  int last_named_ = -1;
};

}  // namespace

// A pass that finds something out is made again with that knowledge. One that fails is made again
// with simpler sizes, and at last with those of the given inputs.
Graph ImportOnnx(const std::filesystem::path& path, const LoadOptions& options) {
  const auto model = Within(path.string(), [&] { return std::make_unique<OnnxModel>(path); });
  for (const onnx::ValueInfoProto& input : model->graph().input()) {
    if (options.onnx_inputs != nullptr) options.onnx_inputs->insert(input.name());
  }
  const State state;
  Findings findings = {.fixed_sizes = Within(path.string(), [&] {
                         return FixedSizes(model->graph(), options.dims);
                       })};
  while (true) {
    const Findings before = findings;
    Graph graph(state, options.ops, options.limits);
    Importer importer(*model, options, graph.builder(), findings);
    const absl::Status status = CatchErrors([&] { importer.Run(); });
    if (!status.ok() && findings.fixed_sizes == before.fixed_sizes) {
      if (!absl::IsInvalidArgument(status)) RequireOk(status);
      if (importer.took_the_larger()) {
        findings.takes_the_larger = false;
        continue;
      }
      findings.fixed_sizes.merge(GivenSizes(model->graph(), options.inputs));
      if (findings.fixed_sizes == before.fixed_sizes) RequireOk(status);
    }
    if (findings != before) continue;
    std::erase_if(state.store().tensors, [&](const auto& entry) {
      return findings.roles.contains(entry.first) && findings.roles[entry.first] == Role::kConstant;
    });
    std::erase_if(state.store().narrow,
                  [&](const std::string& name) { return !state.store().tensors.contains(name); });
    return graph;
  }
}

}  // namespace pullback::internal
