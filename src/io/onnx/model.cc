#include "io/onnx/model.h"

#include "absl/strings/str_join.h"
#include "google/protobuf/unknown_field_set.h"
#include "io/file.h"

namespace pullback::internal {
namespace {

constexpr int64_t kNewestOpset = 26;

// Fields of onnx.proto that are newer than the schema of some distributions.
constexpr int kNodeOverload = 8;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;

std::vector<std::string> FieldsNumbered(int number, const google::protobuf::MessageLite& message) {
  google::protobuf::UnknownFieldSet fields;
  Require(fields.ParseFromString(message.SerializeAsString()), "it is damaged");
  std::vector<std::string> found;
  for (int i = 0; i < fields.field_count(); ++i) {
    const auto& field = fields.field(i);
    if (field.number() == number &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED) {
      found.emplace_back(field.length_delimited());
    }
  }
  return found;
}

std::string StringNumbered(int number, const google::protobuf::MessageLite& message) {
  const std::vector<std::string> found = FieldsNumbered(number, message);
  return found.empty() ? "" : found.back();
}

bool IsStandard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

}  // namespace

OnnxModel::OnnxModel(const std::filesystem::path& path) : path_(path) {
  Require(message_.ParseFromFileDescriptor(InputFile(path).descriptor()) && message_.has_graph(),
          "it is cut short, damaged or not an ONNX model");
  for (const auto family :
       {ElementwiseOperators, GeneratorOperators, ShapeOperators, IndexingOperators,
        ReductionOperators, SlidingOperators, ResizeOperators, NormalizationOperators,
        AttentionOperators, RecurrentOperators, ControlFlowOperators}) {
    operators_.merge(family());
  }
  for (const onnx::FunctionProto& body : message_.functions()) {
    LocalFunction& function =
        functions_[{body.domain(), body.name(), StringNumbered(kFunctionOverload, body)}] = {&body};
    for (const std::string& bytes : FieldsNumbered(kFunctionDefaults, body)) {
      Require(function.defaults.emplace_back().ParseFromString(bytes), "the function ", body.name(),
              " is damaged");
    }
  }
  std::set<std::string> unsupported;
  FindUnsupported(message_.graph().node(), unsupported);
  for (const onnx::FunctionProto& body : message_.functions()) {
    FindUnsupported(body.node(), unsupported);
  }
  Require(unsupported.empty(),
          "these operators are not supported: ", absl::StrJoin(unsupported, ", "));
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
  const auto found = operators_.find(node.op_type());
  return IsStandard(node.domain()) && found != operators_.end() ? &found->second : nullptr;
}

const OnnxModel::LocalFunction* OnnxModel::FunctionOf(const onnx::NodeProto& node) const {
  const auto found =
      functions_.find({node.domain(), node.op_type(), StringNumbered(kNodeOverload, node)});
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
