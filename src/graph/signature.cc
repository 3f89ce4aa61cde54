#include "graph/signature.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/error.h"
#include "graph/builder.h"

namespace pullback::internal {
namespace {

void RequireType(bool fits, const NamedType& input, const TensorView& given,
                 const DimBindings& bindings) {
  if (fits) return;
  const Shape bound = Bind(input.type.shape, bindings);
  Fail("input \"", input.name, "\" must be ", input.type,
       bound == input.type.shape ? "" : Text(", here ", bound), ", not ", TypeOf(given));
}

}  // namespace

GivenInputs Signature::Match(Feeds feeds) const {
  GivenInputs given(inputs.size(), nullptr);
  for (size_t position = 0; const Feed& feed : feeds) {
    // Feeds usually come in the order of declaration.
    if (position >= inputs.size() || inputs[position].name != feed.name) {
      position = std::ranges::find(inputs, feed.name, &NamedType::name) - inputs.begin();
    }
    if (position == inputs.size()) {
      const auto name = [](std::string* out, const NamedType& input) { *out += input.name; };
      Fail("the graph has no input \"", feed.name, "\"; it has ",
           inputs.empty() ? "none" : absl::StrJoin(inputs, ", ", name));
    }
    Require(given[position] == nullptr, "input \"", feed.name, "\" is given twice");
    Within([&] { return Text("input \"", feed.name, "\""); },
           [&] { RequireOk(feed.data.Validate()); });
    given[position++] = &feed.data;
  }
  return given;
}

DimBindings Signature::Bind(const GivenInputs& given) const {
  DimBindings bindings;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Type& type = inputs[i].type;
    Require(given[i] != nullptr || !inputs[i].needed, "input \"", inputs[i].name, "\" (", type,
            ") is missing");
    if (given[i] == nullptr) continue;
    RequireType(given[i]->dtype() == type.dtype && given[i]->shape().size() == type.shape.size(),
                inputs[i], *given[i], {});
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      if (type.shape[axis].is_name()) {
        bindings.emplace(type.shape[axis].ToString(), given[i]->shape()[axis]);
      }
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (given[i] == nullptr) continue;
    RequireType(internal::Bind(inputs[i].type.shape, bindings) == ToShape(given[i]->shape()),
                inputs[i], *given[i], bindings);
  }
  return bindings;
}

Type Signature::OutputType(size_t index, const DimBindings& bindings) const {
  Type type = {outputs[index].dtype, internal::Bind(outputs[index].shape, bindings)};
  Require(IsKnown(type.shape), "output ", index, " has the shape ", type.shape,
          "; pass an input that binds its dimensions");
  return type;
}

Boundary Signature::DenseBoundary() const {
  Boundary boundary = {.inputs = std::vector<Boundary::Strides>(inputs.size()),
                       .outputs = std::vector<Boundary::Strides>(outputs.size()),
                       .state_count = static_cast<int>(state.size()),
                       .updated = updated};
  for (int i = 0; const NamedType& input : inputs) boundary.input_index[input.name] = i++;
  for (int i = 0; const NamedType& tensor : state) boundary.state_index[tensor.name] = i++;
  return boundary;
}

bool Signature::HasFixedShapes() const {
  return std::ranges::all_of(inputs,
                             [](const NamedType& input) { return IsKnown(input.type.shape); });
}

void Signature::RequireOutputs(const DimBindings& bindings,
                               std::span<const MutableTensorView> given) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorView& output = given[i];
    const Type type = OutputType(i, bindings);
    Require(type.Describes(output), "output ", i, " must be ", type, ", not ", TypeOf(output));
    for (int axis = 0; axis < output.rank() && output.size() > 0; ++axis) {
      Require(output.strides()[axis] != 0 || output.shape()[axis] == 1, "output ", i,
              " has a stride of 0, so its elements overlap");
    }
  }
}

Boundary Signature::BoundaryFor(const GivenInputs& given,
                                std::span<const MutableTensorView> given_outputs) const {
  Boundary boundary = DenseBoundary();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (given[i] != nullptr) boundary.inputs[i] = given[i]->strides();
  }
  for (size_t i = 0; i < outputs.size(); ++i) boundary.outputs[i] = given_outputs[i].strides();
  return boundary;
}

Signature SignatureOfInputs(const Graph& graph) {
  Signature signature;
  for (const auto& [name, value] : graph.inputs()) {
    signature.inputs.push_back({name, TypeOf(value), false});
  }
  return signature;
}

}  // namespace pullback::internal
