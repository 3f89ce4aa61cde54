// What only matters in training, and so has no ONNX form in PyTorch's exports.
#include "absl/strings/numbers.h"
#include "io/onnx/operator.h"
#include "io/onnx/torch/torch.h"

namespace pullback::internal {
namespace {

void MakeTorchNode(onnx::NodeProto& node, const std::string& op,
                   const std::vector<std::string>& inputs) {
  node.set_domain(kTorchDomain);
  node.set_op_type(op);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.clear_attribute();
}

onnx::AttributeProto& AttributeOf(onnx::NodeProto& node, const std::string& name) {
  auto& attributes = *node.mutable_attribute();
  const auto found = std::ranges::find(attributes, name, &onnx::AttributeProto::name);
  onnx::AttributeProto& attribute = found != attributes.end() ? *found : *attributes.Add();
  attribute.set_name(name);
  return attribute;
}

// Null if the call has none.
onnx::NodeProto* BatchNormOf(const FxCall& call) {
  const auto found = std::ranges::find(call.nodes, "BatchNormalization", &onnx::NodeProto::op_type);
  return found != call.nodes.end() && (*found)->input_size() == 5 ? *found : nullptr;
}

// The node says inference either way.
void RestoreBatchNormMode(const FxCall& call) {
  if (BatchNormOf(call) != nullptr && std::ranges::count(call.arguments, "True") > 0) {
    AttributeOf(*BatchNormOf(call), "training_mode").set_i(1);
  }
}

void RestorePadding(const FxCall& call) {
  onnx::NodeProto& node = *call.nodes.back();
  int64_t padding = 0;
  if (node.op_type() != "Gather" || !absl::SimpleAtoi(call.Argument(2), &padding) || padding < 0) {
    return;
  }
  MakeTorchNode(node, "Embedding", {node.input().begin(), node.input().end()});
  AttributeOf(node, "padding").set_i(padding);
}

// The row for padding gets no gradient.
Value ImportEmbedding(OnnxCall n) {
  const Value rows = Gather(n[0], n[1]);
  return Where(Unsqueeze(n[1] == n.Attribute("padding").i(), -1), StopGradient(rows), rows);
}

// The call that gives this argument, if it is one of `op`.
const FxCall* ArgumentFrom(const FxGraph& fx, const FxCall* call, size_t i, const char* op) {
  const FxCall* source = call == nullptr ? nullptr : fx.CallNamed(call->Argument(i));
  return source != nullptr && source->op == op ? source : nullptr;
}

// `inputs` are the value to drop from and the value whose shape the draws have.
void MakeDropout(onnx::NodeProto& node, const std::string& op,
                 const std::vector<std::string>& inputs, const FxCall& draws) {
  double kept = 0;
  if (!absl::SimpleAtod(draws.Argument(1), &kept)) return;
  MakeTorchNode(node, op, inputs);
  AttributeOf(node, "rate").set_f(static_cast<float>(1 - kept));
}

// Dropout2d, its kin and stochastic depth multiply by bernoulli(p) / p.
void RestoreScaledMask(const FxGraph& fx, const FxCall& call) {
  const FxCall* draws = ArgumentFrom(fx, &call, 0, "bernoulli");
  onnx::NodeProto& node = *call.nodes.back();
  if (draws != nullptr && node.op_type() == "Div" && node.input_size() == 2 &&
      draws->Argument(1) == call.Argument(1)) {
    MakeDropout(node, "ScaledMask", {node.input(0)}, *draws);
  }
}

// x * (bernoulli * a) + ((bernoulli - 1) * b + c).
void RestoreAlphaDropout(const FxGraph& fx, const FxCall& call) {
  const FxCall* product = ArgumentFrom(fx, &call, 0, "mul");
  const FxCall* draws = ArgumentFrom(fx, ArgumentFrom(fx, product, 1, "mul"), 0, "bernoulli");
  const FxCall* shift = ArgumentFrom(fx, ArgumentFrom(fx, &call, 1, "add"), 0, "mul");
  if (draws == nullptr ||
      ArgumentFrom(fx, ArgumentFrom(fx, shift, 0, "add"), 0, "bernoulli") != draws) {
    return;
  }
  const onnx::NodeProto& factors = *product->nodes.back();
  if (factors.input_size() != 2) return;
  MakeDropout(*call.nodes.back(), "AlphaDropout", {factors.input(0), factors.input(1)}, *draws);
}

// Those of the call's inputs that were given as x.detach(). Nothing if the file does not tell.
std::optional<std::vector<NodeInput>> DetachedInputs(const FxGraph& fx, const FxCall& call,
                                                     const std::set<NodeInput>& restored) {
  const auto is_detached = [&](const std::string& name) {
    return StemOf(name) == "detach" && fx.HasVanished(name);
  };
  if (std::ranges::none_of(call.tensors, is_detached)) return std::vector<NodeInput>();
  std::vector<std::string> names = call.tensors;
  std::erase_if(names, [&](const std::string& name) { return fx.AttributeNamed(name) != nullptr; });
  std::vector<NodeInput> inputs = fx.InputsOf(call);
  std::erase_if(inputs, [&](const NodeInput& input) {
    return restored.contains(input) || StemOf(input.value()) == "val";
  });
  const auto may_be = [&](const std::string& name, const NodeInput& input) {
    return name == input.value() || fx.ProducerOf(input.value()) == fx.CallNamed(name) ||
           fx.HasVanished(name);
  };
  if (!std::ranges::equal(names, inputs, may_be)) {
    if (names.size() > 1 || inputs.empty()) return std::nullopt;
    names.resize(inputs.size(), names[0]);  // The call's nodes read its one operand several times.
  }
  std::vector<NodeInput> detached;
  for (size_t i = 0; i < names.size(); ++i) {
    if (is_detached(names[i])) detached.push_back(inputs[i]);
  }
  return detached;
}

void InsertDetach(onnx::GraphProto& graph, const NodeInput& input, const std::string& name) {
  auto& nodes = *graph.mutable_node();
  MakeTorchNode(*nodes.Add(), "Detach", {input.value()});
  nodes.rbegin()->add_output(name);
  input.node->set_input(input.slot, name);
  std::rotate(std::find(nodes.pointer_begin(), nodes.pointer_end(), input.node),
              nodes.pointer_end() - 1, nodes.pointer_end());
}

// Without its detach, a call may be merged with one that computes the same from the same values.
// Then a call that reads it names one that is gone.
bool MayHaveMergedADetach(const FxGraph& fx, const FxCall& call) {
  return std::ranges::any_of(fx.InputsOf(call), [&](const NodeInput& input) {
    const FxCall* twin = fx.ProducerOf(input.value());
    return twin != nullptr && std::ranges::any_of(call.tensors, [&](const std::string& name) {
             return fx.HasVanished(name) && StemOf(name) == StemOf(twin->name);
           });
  });
}

void RestoreDetaches(onnx::GraphProto& graph, const FxGraph& fx,
                     const std::set<NodeInput>& restored, StoredArrays& arrays) {
  std::vector<NodeInput> detached;
  bool unclear = false;
  for (const FxCall& call : fx.calls) {
    onnx::NodeProto& last = *call.nodes.back();
    if (call.op == "detach" && last.input_size() == 1) {
      MakeTorchNode(last, "Detach", {last.input(0)});
    }
    const auto inputs = DetachedInputs(fx, call, restored);
    if (inputs) detached.insert(detached.end(), inputs->begin(), inputs->end());
    unclear |= !inputs;
  }
  if (unclear || (!detached.empty() && std::ranges::any_of(fx.calls, [&](const FxCall& call) {
        return MayHaveMergedADetach(fx, call);
      }))) {
    DenyEveryGradient(arrays, "removed a detach() whose place the file does not tell");
  }
  for (const NodeInput& input : detached) {
    InsertDetach(graph, input, arrays.NewName(input.value() + "/detached"));
  }
}

}  // namespace

void RestoreRepeatedBatchNorms(FxGraph& fx) {
  std::map<std::vector<std::string>, const FxCall*> first_calls;
  for (FxCall& call : fx.calls) {
    if (BatchNormOf(call) == nullptr) continue;
    if (fx.AttributeNamed(call.Argument(3)) != nullptr) first_calls[call.modules] = &call;
    if (StemOf(call.Argument(3)) != "getitem" || !first_calls.contains(call.modules)) continue;
    const FxCall& first = *first_calls.at(call.modules);
    for (const int statistic : {3, 4}) {
      std::ranges::replace(call.tensors, call.Argument(statistic), first.Argument(statistic));
      BatchNormOf(call)->set_input(statistic, BatchNormOf(first)->input(statistic));
    }
  }
}

void RestoreTraining(onnx::GraphProto& graph, const FxGraph& fx,
                     const std::set<NodeInput>& restored, StoredArrays& arrays) {
  RestoreDetaches(graph, fx, restored, arrays);
  for (const FxCall& call : fx.calls) {
    RestoreBatchNormMode(call);
    if (call.op == "embedding") RestorePadding(call);
    if (call.op == "div") RestoreScaledMask(fx, call);
    if (call.op == "add") RestoreAlphaDropout(fx, call);
  }
}

OnnxOperators TorchOperators() {
  const auto options = [](OnnxCall n, size_t draws) {
    n.context.FollowsTheMode(true);
    return DropoutOptions{n.Float("rate", 0), n[draws].shape()};
  };
  return {{"Detach", [](OnnxCall n) { return StopGradient(n[0]); }},
          {"Embedding", ImportEmbedding},
          {"ScaledMask",
           [=](OnnxCall n) { return Dropout(Full(n.builder, TypeOf(n[0]), 1), options(n, 0)); }},
          {"AlphaDropout", [=](OnnxCall n) { return AlphaDropout(n[0], options(n, 1)); }}};
}

}  // namespace pullback::internal
