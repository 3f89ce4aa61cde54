#include "io/onnx/fields.h"

#include "absl/cleanup/cleanup.h"
#include "base/error.h"
#include "google/protobuf/unknown_field_set.h"

namespace pullback::internal {
namespace {

constexpr int kNodeOverload = 8;
constexpr int kNodeMetadata = 9;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;
constexpr int kGraphMetadata = 16;
constexpr int kValueMetadata = 4;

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

OnnxMetadata MetadataNumbered(int number, const google::protobuf::MessageLite& message) {
  OnnxMetadata metadata;
  for (const std::string& bytes : FieldsNumbered(number, message)) {
    onnx::StringStringEntryProto entry;
    Require(entry.ParseFromString(bytes), "its metadata is damaged");
    metadata[entry.key()] = entry.value();
  }
  return metadata;
}

}  // namespace

std::string OverloadOf(const onnx::NodeProto& node) { return StringNumbered(kNodeOverload, node); }

std::string OverloadOf(const onnx::FunctionProto& function) {
  return StringNumbered(kFunctionOverload, function);
}

std::vector<onnx::AttributeProto> DefaultsOf(const onnx::FunctionProto& function) {
  std::vector<onnx::AttributeProto> defaults;
  for (const std::string& bytes : FieldsNumbered(kFunctionDefaults, function)) {
    Require(defaults.emplace_back().ParseFromString(bytes), "the function ", function.name(),
            " is damaged");
  }
  return defaults;
}

OnnxMetadata MetadataOf(const onnx::NodeProto& node) {
  return MetadataNumbered(kNodeMetadata, node);
}

OnnxMetadata MetadataOf(const onnx::ValueInfoProto& value) {
  return MetadataNumbered(kValueMetadata, value);
}

// The weights are set aside, so that they are not serialized with the rest.
OnnxMetadata MetadataOf(onnx::GraphProto& graph) {
  onnx::GraphProto aside;
  const auto swap = [&] {
    aside.mutable_initializer()->Swap(graph.mutable_initializer());
    aside.mutable_node()->Swap(graph.mutable_node());
  };
  swap();
  const absl::Cleanup back = swap;
  return MetadataNumbered(kGraphMetadata, graph);
}

}  // namespace pullback::internal
