#include "graph/op_def.h"

#include <algorithm>

#include "base/error.h"
#include "graph/builder.h"

namespace pullback {
namespace internal {

std::string Origin::ToString() const {
  return Text(source, source.empty() ? "" : ": ", derivative ? "derivative of " : "", op,
              label.empty() ? "" : Text(" \"", label, "\""));
}

bool Call::Equal(const Dim& a, const Dim& b) const {
  if (a == b) return true;
  if ((a - b).is_known()) return false;
  builder.Assume({a, b});
  return true;
}

bool Call::Equal(const Shape& a, const Shape& b) const {
  return std::ranges::equal(a, b, [this](const Dim& x, const Dim& y) { return Equal(x, y); });
}

Value Call::Reapply(const Values& new_operands) const {
  return builder.Add(op, new_operands, attributes)[0];
}

bool OpDef::HasAttribute(std::string_view attribute) const {
  return std::ranges::find(attributes, attribute, &AttributeSpec::name) != attributes.end();
}

}  // namespace internal

void OpRegistry::Add(internal::OpDef op, std::initializer_list<internal::Trait> traits) {
  op.traits.insert(op.traits.end(), traits);
  const std::string name = op.name;
  internal::Require(ops_.emplace(name, std::move(op)).second, "op \"", name, "\" is defined twice");
}

const internal::OpDef& OpRegistry::At(std::string_view name) const {
  const auto found = ops_.find(absl::string_view(name.data(), name.size()));
  internal::Require(found != ops_.end(), "unknown op \"", name, "\"");
  return found->second;
}

std::vector<const internal::OpDef*> OpRegistry::All() const {
  std::vector<const internal::OpDef*> all;
  for (const auto& [name, op] : ops_) all.push_back(&op);
  std::ranges::sort(all, {}, &internal::OpDef::name);
  return all;
}

}  // namespace pullback
