#include "io/onnx/operator.h"

#include <numeric>

#include "pullback/autodiff.h"

namespace pullback::internal {

Value OnnxNode::operator[](size_t input) const {
  Require(Has(input), "input ", input, " is missing");
  return inputs[input];
}

Ints OnnxNode::Integers(size_t input) const {
  const Shape dims = Dims(input);
  Require(IsKnown(dims), "input ", input, " cannot depend on named dimensions, as ", dims, " does");
  const Extents sizes = ToExtents(dims);
  return {sizes.begin(), sizes.end()};
}

int64_t OnnxNode::Integer(size_t input) const {
  const Ints all = Integers(input);
  Require(all.size() == 1, "input ", input, " must be one number");
  return all[0];
}

std::vector<double> OnnxNode::Numbers(size_t input) const {
  const StaticValue& known = context.Known((*this)[input]);
  Require(known.numbers.has_value(), "input ", input, " cannot depend on named dimensions");
  return known.numbers->ToDoubles();
}

const onnx::AttributeProto* OnnxNode::Find(const std::string& name) const {
  asked.insert(name);
  const auto found = attributes.find(name);
  return found == attributes.end() ? nullptr : found->second;
}

const onnx::AttributeProto& OnnxNode::Attribute(const std::string& name) const {
  Require(Find(name) != nullptr, "attribute \"", name, "\" is missing");
  return *Find(name);
}

int64_t OnnxNode::Int(const std::string& name, int64_t fallback) const {
  return Find(name) == nullptr ? fallback : Find(name)->i();
}

double OnnxNode::Float(const std::string& name, double fallback) const {
  if (Find(name) == nullptr) return fallback;
  return Find(name)->has_i() ? static_cast<double>(Find(name)->i()) : Find(name)->f();
}

std::string OnnxNode::String(const std::string& name, const std::string& fallback) const {
  return Find(name) == nullptr ? fallback : Find(name)->s();
}

Ints OnnxNode::List(const std::string& name, const Ints& fallback) const {
  return Find(name) == nullptr ? fallback
                               : Ints(Find(name)->ints().begin(), Find(name)->ints().end());
}

std::vector<double> OnnxNode::Floats(const std::string& name) const {
  if (Find(name) == nullptr) return {};
  return {Find(name)->floats().begin(), Find(name)->floats().end()};
}

Ints OnnxNode::ListOrInput(const std::string& name, size_t input, const Ints& fallback) const {
  return Has(input) ? Integers(input) : List(name, fallback);
}

Value AlongAxis(Value vector, int64_t axis, int64_t rank) {
  const Shape ones(rank, 1);
  return Reshape(vector, Replaced(ones, NormalizeAxis(axis, ones), {ElementCount(vector.shape())}));
}

Ints AxesFrom(int64_t first, int64_t end) {
  Ints axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value CubicKernel(Value distance, double slope) {
  const Value d = distance;
  return Where(d <= 1, ((slope + 2) * d - (slope + 3)) * d * d + 1,
               Where(d < 2, slope * (((d - 5) * d + 8) * d - 4), 0));
}

Value GatherEach(Value x, Value indices, int64_t axis) {
  return Vmap({x, indices},
              [&](const Values& one) { return Values{Gather(one[0], one[1], axis - 1)}; })[0];
}

Value Wrapped(Value integers, DType dtype) {
  const int64_t count = int64_t{1} << (8 * SizeOf(dtype));
  const Value low_bits = Mod(integers, count);
  return dtype == kUint8 ? low_bits : Where(low_bits >= count / 2, low_bits - count, low_bits);
}

}  // namespace pullback::internal
