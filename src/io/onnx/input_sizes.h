// The named dimensions of a model's inputs. These throw Error.
#pragma once

#include "onnx/onnx_pb.h"
#include "pullback/io.h"

namespace pullback::internal {

// A free axis without a name of its own is named after its input and position, as in "image_0".
Shape StatedShape(const onnx::ValueInfoProto& input);

// `dims` under the names of StatedShape. It refuses a name that no input has.
DimBindings FixedSizes(const onnx::GraphProto& graph, const DimBindings& dims);

// The sizes that these inputs have.
DimBindings GivenSizes(const onnx::GraphProto& graph, const NamedTensors& inputs);

}  // namespace pullback::internal
