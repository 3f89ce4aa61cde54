#include "io/onnx/model.h"

#include "absl/strings/str_join.h"
#include "io/file.h"
#include "io/onnx/classical.h"
#include "io/onnx/fields.h"
#include "io/onnx/node_order.h"
#include "io/onnx/torch/torch.h"

namespace pullback::internal {
namespace {

constexpr int64_t kNewestOpset = 26;

bool IsStandard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

}  // namespace

OnnxModel::OnnxModel(const std::filesystem::path& path) : path_(path) {
  Require(message_.ParseFromFileDescriptor(InputFile(path).descriptor()) && message_.has_graph(),
          "it is cut short, damaged or not an ONNX model");
  for (const auto family :
       {ElementwiseOperators, GeneratorOperators, ShapeOperators, IndexingOperators,
        ReductionOperators, SlidingOperators, ResizeOperators, NormalizationOperators,
        AttentionOperators, RecurrentOperators, ControlFlowOperators, SamplingOperators,
        FourierOperators, QuantizationOperators}) {
    operators_[""].merge(family());
  }
  operators_.emplace(kTorchDomain, TorchOperators());
  operators_.emplace(kClassicalDomain, ClassicalOperators());
  SortNodes(*graph().mutable_node());
  for (onnx::FunctionProto& body : *message_.mutable_functions()) SortNodes(*body.mutable_node());
  for (const onnx::FunctionProto& body : message_.functions()) {
    functions_[{body.domain(), body.name(), OverloadOf(body)}] = {&body, DefaultsOf(body)};
  }
  std::set<std::string> unsupported;
  FindUnsupported(message_.graph().node(), unsupported);
  for (const onnx::FunctionProto& body : message_.functions()) {
    FindUnsupported(body.node(), unsupported);
  }
  Require(unsupported.empty(),
          "these operators are not supported: ", absl::StrJoin(unsupported, ", "));
  StoreCoefficients(graph());
  SortOutArrays();
}

void OnnxModel::SortOutArrays() {
  constexpr int kFirstVersionWithMetadata = 10;
  StoredArrays& arrays = arrays_.emplace(graph());
  if (FxGraph fx(graph()); !fx.empty()) {
    RestoreRepeatedBatchNorms(fx);
    const std::set<NodeInput> restored = RestoreParameters(graph(), fx, arrays);
    RefuseIfParametersAreLost(graph(), fx, restored, arrays);
    RestoreTraining(graph(), fx, restored, arrays);
    NameTiedParameters(graph(), fx, arrays);
    scopes_ = ScopesOfValues(graph(), fx);
  } else if (message_.producer_name() == "pytorch" &&
             message_.ir_version() < kFirstVersionWithMetadata) {
    RestoreTorchScriptParameters(graph(), arrays);
  }
  SeparateStatistics(graph(), arrays);
}

std::string OnnxModel::ScopeOf(const std::string& value) const {
  const auto found = scopes_.find(value);
  return found == scopes_.end() ? "" : found->second;
}

int64_t OnnxModel::Opset(const onnx::FunctionProto* function) const {
  for (const onnx::OperatorSetIdProto& opset :
       function == nullptr ? message_.opset_import() : function->opset_import()) {
    if (!IsStandard(opset.domain())) continue;
    Require(opset.version() <= kNewestOpset, "opset ", opset.version(),
            " is newer than this Pullback, which reads up to opset ", kNewestOpset);
    return opset.version();
  }
  // The list comes after the graph in the file. Only the first two versions of the format lack it.
  Require(function != nullptr || message_.opset_import_size() > 0 || message_.ir_version() < 3,
          "it is cut short: it names no opset");
  return function == nullptr ? 1 : Opset();
}

const OnnxOperator* OnnxModel::OperatorOf(const onnx::NodeProto& node) const {
  const auto domain = operators_.find(IsStandard(node.domain()) ? "" : node.domain());
  if (domain == operators_.end()) return nullptr;
  const auto found = domain->second.find(node.op_type());
  return found == domain->second.end() ? nullptr : &found->second;
}

const OnnxModel::LocalFunction* OnnxModel::FunctionOf(const onnx::NodeProto& node) const {
  const auto found = functions_.find({node.domain(), node.op_type(), OverloadOf(node)});
  return found == functions_.end() ? nullptr : &found->second;
}

void OnnxModel::FindUnsupported(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes,
                                std::set<std::string>& names) const {
  for (const onnx::NodeProto& node : nodes) {
    if (OperatorOf(node) == nullptr && FunctionOf(node) == nullptr) {
      names.insert(IsStandard(node.domain()) ? node.op_type()
                                             : Text(node.domain(), ".", node.op_type()));
    }
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      FindUnsupported(attribute.g().node(), names);
    }
  }
}

}  // namespace pullback::internal
