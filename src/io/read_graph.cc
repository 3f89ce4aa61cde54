#include "io/read_graph.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "base/dim_parser.h"
#include "base/error.h"
#include "graph/apply.h"
#include "graph/function.h"
#include "graph/node_order.h"
#include "graph/stateful.h"
#include "io/op_lookup.h"
#include "io/tensor_proto.h"
#include "ops/untyped.h"

namespace pullback::internal {
namespace {

using NodeMessages = google::protobuf::RepeatedPtrField<proto::Node>;

struct FileContext {
  const TensorSource& source;
  std::shared_ptr<const OpRegistry> ops;
  OpLookup lookup;
};

// The first stream that no node has, so that nodes written without one draw on their own.
int64_t FirstFreeStream(const NodeMessages& nodes) {
  int64_t free = 0;
  for (const proto::Node& node : nodes) {
    for (const proto::Attribute& attribute : node.attr()) {
      constexpr int64_t kHighest = std::numeric_limits<int64_t>::max() / 4;
      if (attribute.name() == "stream") {
        free = std::max(free, std::min(attribute.int_(), kHighest) + 1);
      }
      free = std::max(free, FirstFreeStream(attribute.graph().node()));
    }
  }
  return free;
}

// A few bytes can name an initializer, or the same data again, for a tensor of any size. A shape
// that is not valid is left to be refused where it stands.
int64_t BytesDeclared(const proto::Tensor& tensor) {
  if (!tensor.has_initializer() && !tensor.has_external() && !tensor.has_data()) return 0;
  return CatchErrors([&] {
           const Type type = {StoredDType(tensor), ParseShape(tensor.shape())};
           RequireValidShape(type.shape);
           return IsKnown(type.shape) ? type.Bytes().size() : 0;
         })
      .value_or(0);
}

int64_t BytesDeclared(const NodeMessages& nodes) {
  int64_t bytes = 0;
  for (const proto::Node& node : nodes) {
    for (const proto::Attribute& attribute : node.attr()) {
      bytes =
          SaturatingAdd(bytes, attribute.has_tensor() ? BytesDeclared(attribute.tensor())
                                                      : BytesDeclared(attribute.graph().node()));
    }
  }
  return bytes;
}

int64_t BytesDeclared(const proto::Graph& graph) {
  int64_t bytes = BytesDeclared(graph.node());
  for (const auto* tensors : {&graph.parameter(), &graph.variable()}) {
    for (const proto::Tensor& tensor : *tensors) {
      bytes = SaturatingAdd(bytes, BytesDeclared(tensor));
    }
  }
  return bytes;
}

// Reads the entries of one namespace: the graph, or a subgraph.
class Reader {
 public:
  Reader(Builder& builder, const FileContext& file) : builder_(builder), file_(file) {}

  // Runs `add` with errors and new nodes attributed to this entry of the file.
  template <typename Body>
  void Entry(Origin origin, const Body& add) {
    origin.source = file_.source.path.string() + origin.source;
    const Override current(builder_.context.origin,
                           std::make_shared<const Origin>(std::move(origin)));
    Within([&] { return builder_.context.origin->ToString(); }, add);
  }

  void Define(const std::string& name, Values results) {
    Require(!name.empty(), "it has no name");
    Require(defined_.emplace(name, std::move(results)).second, "the name \"", name,
            "\" is already taken");
  }

  void AddNodes(const NodeMessages& nodes, const std::vector<int>& lines, bool keep_names) {
    const auto origin_of = [&](int index) {
      const proto::Node& node = nodes[index];
      // Beside a scope, the name takes the place of a line.
      const std::string place = node.has_scope() ? ":" + node.name() : "";
      return Origin{lines.empty() ? place : Text(":", lines[index]),
                    node.op().empty() ? "node" : node.op(),
                    node.has_scope() ? node.scope() : node.name(), node.derivative()};
    };
    const auto refuse_cycle = [&](const std::vector<int>& cycle) {
      constexpr size_t kMostShown = 8;
      std::string chain;
      for (const int index : std::span(cycle).first(std::min(cycle.size(), kMostShown))) {
        chain += nodes[index].name() + " needs ";
      }
      Entry(origin_of(cycle[0]), [&] {
        Fail("there is a cycle: ", chain,
             cycle.size() > kMostShown ? "..." : nodes[cycle[0]].name());
      });
    };
    for (const int index : SortTopologically(OperandsOf(nodes), refuse_cycle)) {
      Entry(origin_of(index), [&] {
        const Values results = AddNode(nodes[index]);
        Define(nodes[index].name(), results);
        if (keep_names) builder_.Name(nodes[index].name(), results[0]);
      });
    }
  }

  Value ValueNamed(const std::string& reference) const {
    const Operand operand = OperandNamed(reference);
    Require(!operand.is_literal(), "nothing is named \"", reference, "\"");
    return operand.value();
  }

 private:
  // "name:2" as its two parts. Anything else is a whole name.
  static std::pair<std::string, size_t> SplitReference(const std::string& reference) {
    const size_t colon = reference.rfind(':');
    size_t result = 0;
    if (colon == std::string::npos || !absl::SimpleAtoi(reference.substr(colon + 1), &result)) {
      return {reference, 0};
    }
    return {reference.substr(0, colon), result};
  }

  std::vector<std::vector<int>> OperandsOf(const NodeMessages& nodes) const {
    absl::flat_hash_map<std::string, int> index_of;
    for (int index = 0; index < nodes.size(); ++index) index_of.emplace(nodes[index].name(), index);
    std::vector<std::vector<int>> operands(nodes.size());
    for (int index = 0; index < nodes.size(); ++index) {
      for (const std::string& input : nodes[index].input()) {
        if (defined_.contains(input)) continue;
        const auto found =
            index_of.find(index_of.contains(input) ? input : SplitReference(input).first);
        if (found != index_of.end()) operands[index].push_back(found->second);
      }
    }
    return operands;
  }

  Operand OperandNamed(const std::string& reference) const {
    const auto [name, result] =
        defined_.contains(reference) ? std::pair(reference, size_t{0}) : SplitReference(reference);
    if (const auto found = defined_.find(name); found != defined_.end()) {
      Require(result < found->second.size(), "\"", name, "\" has no result ", result);
      return found->second[result];
    }
    if (reference == "true" || reference == "false") return reference == "true";
    if (int64_t integer = 0; absl::SimpleAtoi(reference, &integer)) return integer;
    if (double real = 0; absl::SimpleAtod(reference, &real)) return real;
    Fail("nothing is named \"", reference, "\"");
  }

  Values AddNode(const proto::Node& node) {
    const OpDef& op = file_.lookup.At(node.op());
    Require(op.primitive != Primitive::kInput && op.primitive != Primitive::kArgument &&
                !IsStateful(op.primitive),
            "declare it as an entry of its own kind, and not as a node");
    Operands operands;
    for (const std::string& input : node.input()) operands.push_back(OperandNamed(input));
    Attributes attributes;
    for (const proto::Attribute& attribute : node.attr()) {
      Require(!attributes.Has(attribute.name()), "attribute \"", attribute.name(),
              "\" is given twice");
      attributes.Set(attribute.name(), Within(Text("attribute \"", attribute.name(), "\""),
                                              [&] { return ReadAttribute(attribute); }));
    }
    return AddWithUntyped(builder_, op, Resolve(builder_, op, operands), attributes);
  }

  Attribute ReadAttribute(const proto::Attribute& message) {
    std::vector<const google::protobuf::FieldDescriptor*> fields;
    proto::Attribute::GetReflection()->ListFields(message, &fields);
    Require(fields.size() <= 2, "it has more than one value");
    if (message.has_int_()) return message.int_();
    if (message.has_float_()) return message.float_();
    if (message.has_bool_()) return message.bool_();
    if (message.has_string()) return message.string();
    if (message.has_dim()) return ParseDim(message.dim());
    if (message.has_shape()) return ParseShape(message.shape());
    if (message.has_dtype()) return FromProto(message.dtype());
    if (message.has_loss_reduce()) return static_cast<LossReduce>(message.loss_reduce());
    if (message.has_tensor()) {
      Require(!message.tensor().has_stored_as(), "only parameters and variables have stored_as");
      return std::make_shared<const Tensor>(
          ReadTensor(message.tensor(), file_.source, builder_.state().seed()));
    }
    if (message.has_graph()) return ReadSubgraph(message.graph());
    return Ints(message.ints().begin(), message.ints().end());
  }

  FunctionPtr ReadSubgraph(const proto::Subgraph& message) {
    Builder builder(builder_.state(), file_.ops, builder_.limits);
    builder.ReserveStreams(builder_.stream_count());
    Reader reader(builder, file_);
    for (const proto::Input& argument : message.argument()) {
      reader.Entry({"", "argument", argument.name()}, [&] {
        reader.Define(
            argument.name(),
            {builder.AddArgument({FromProto(argument.dtype()), ParseShape(argument.shape())})});
      });
    }
    reader.AddNodes(message.node(), {}, false);
    Values results;
    for (const std::string& result : message.result()) results.push_back(reader.ValueNamed(result));
    builder_.ReserveStreams(builder.stream_count());
    return std::make_shared<const Function>(
        TakeFunction(builder, message.argument_size(), results));
  }

  Builder& builder_;
  const FileContext& file_;
  absl::flat_hash_map<std::string, Values> defined_;
};

}  // namespace

Graph ReadGraph(const proto::Graph& message, const TensorSource& source,
                const std::vector<int>& node_lines, const LoadOptions& options) {
  Within(source.path.string(),
         [&] { RequireMemory("its tensors", BytesDeclared(message), options.limits); });
  const FileContext file = {source, options.ops, OpLookup(*options.ops)};
  Graph graph(State(message.seed()), options.ops, options.limits);
  graph.state().set_step(message.step());
  Builder& builder = graph.builder();
  builder.ReserveStreams(FirstFreeStream(message.node()));
  Reader reader(builder, file);

  for (const proto::Input& input : message.input()) {
    reader.Entry({"", "Input", input.name()}, [&] {
      reader.Define(input.name(),
                    {builder.AddNamedLeaf("Input", input.name(),
                                          {FromProto(input.dtype()), ParseShape(input.shape())})});
    });
  }
  for (const auto& [op, tensors] :
       {std::pair("Parameter", &message.parameter()), std::pair("Variable", &message.variable())}) {
    for (const proto::Tensor& stored : *tensors) {
      reader.Entry({"", op, stored.name()}, [&] {
        Tensor tensor = ReadTensor(stored, source, message.seed());
        const Type type = {FromProto(stored.dtype()), ToShape(tensor.shape())};
        reader.Define(stored.name(), {AddStateful(builder, op, stored.name(), type,
                                                  [&] { return std::move(tensor); })});
      });
    }
  }
  reader.AddNodes(message.node(), node_lines, true);
  for (const proto::Output& output : message.output()) {
    reader.Entry({"", "Output", output.name()}, [&] {
      builder.DeclareOutput(output.name(),
                            reader.ValueNamed(output.has_value() ? output.value() : output.name()));
    });
  }
  return graph;
}

}  // namespace pullback::internal
