#include "io/onnx/input_sizes.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/dim_parser.h"
#include "base/error.h"

namespace pullback::internal {
namespace {

// Converters write these for every free axis, and do not mean that those are equal.
constexpr std::array<std::string_view, 6> kPlaceholders = {"-1",   "dynamic", "none",
                                                           "null", "unk",     "unknown"};

std::string AsDimName(std::string name) {
  for (char& letter : name) letter = absl::ascii_isalnum(letter) ? letter : '_';
  return IsDimName(name) ? name : "_" + name;
}

}  // namespace

Shape StatedShape(const onnx::ValueInfoProto& input) {
  Shape shape;
  for (const auto& dim : input.type().tensor_type().shape().dim()) {
    const std::string& name = dim.dim_param();
    const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    const bool named = std::ranges::any_of(name, absl::ascii_isalnum) &&
                       std::ranges::count(kPlaceholders, absl::AsciiStrToLower(name)) == 0;
    shape.push_back(fixed ? Dim(dim.dim_value())
                          : Dim(AsDimName(named ? name : Text(input.name(), "_", shape.size()))));
  }
  return shape;
}

DimBindings FixedSizes(const onnx::GraphProto& graph, const DimBindings& dims) {
  std::set<std::string> names;
  for (const onnx::ValueInfoProto& input : graph.input()) {
    for (const Dim& dim : StatedShape(input)) {
      if (dim.is_name()) names.insert(dim.ToString());
    }
  }
  DimBindings sizes;
  for (const auto& [name, size] : dims) {
    Require(names.contains(AsDimName(name)), "the graph has no dimension \"", name, "\"; it has ",
            names.empty() ? "none" : absl::StrJoin(names, ", "));
    Require(size >= 0, "the dimension \"", name, "\" cannot be ", size);
    sizes[AsDimName(name)] = size;
  }
  return sizes;
}

DimBindings GivenSizes(const onnx::GraphProto& graph, const NamedTensors& inputs) {
  DimBindings sizes;
  for (const onnx::ValueInfoProto& input : graph.input()) {
    const auto given = inputs.find(input.name());
    const Shape shape = StatedShape(input);
    if (given == inputs.end() || given->second.rank() != std::ssize(shape)) continue;
    for (size_t axis = 0; const Dim& dim : shape) {
      if (dim.is_name()) sizes.emplace(dim.ToString(), given->second.shape()[axis]);
      ++axis;
    }
  }
  return sizes;
}

}  // namespace pullback::internal
