// Fields of onnx.proto that are newer than the schema of some distributions. These throw Error.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/onnx_pb.h"

namespace pullback::internal {

std::string OverloadOf(const onnx::NodeProto& node);
std::string OverloadOf(const onnx::FunctionProto& function);
std::vector<onnx::AttributeProto> DefaultsOf(const onnx::FunctionProto& function);

using OnnxMetadata = std::map<std::string, std::string>;
OnnxMetadata MetadataOf(const onnx::NodeProto& node);
OnnxMetadata MetadataOf(const onnx::ValueInfoProto& value);
// It leaves the graph as it was.
OnnxMetadata MetadataOf(onnx::GraphProto& graph);

}  // namespace pullback::internal
