#include "graph/attributes.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "base/error.h"

namespace pullback::internal {
namespace {

// People write 1 where they mean 1.0, [1] or a dimension.
Attribute ConvertToKind(const Attribute& value, const AttributeSpec& spec) {
  if (KindOf(value) == spec.kind) return value;
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    if (spec.kind == AttributeKind::kFloat) return static_cast<double>(*integer);
    if (spec.kind == AttributeKind::kInts) return Ints{*integer};
    if (spec.kind == AttributeKind::kDim) return Dim(*integer);
  }
  if (const auto* ints = std::get_if<Ints>(&value); ints && spec.kind == AttributeKind::kShape) {
    return Shape(ints->begin(), ints->end());
  }
  Fail("attribute \"", spec.name, "\" must be given as ", KindName(spec.kind), ", not ",
       KindName(KindOf(value)));
}

}  // namespace

const Attribute* Attributes::Find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

const Attribute& Attributes::At(std::string_view name) const {
  const Attribute* value = Find(name);
  if (value == nullptr) Fail("attribute \"", name, "\" is missing");
  return *value;
}

void Attributes::Set(std::string_view name, Attribute value) {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  if (found == entries_.end()) {
    entries_.emplace_back(name, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

Attributes Attributes::With(std::string_view name, Attribute value) const {
  Attributes changed = *this;
  changed.Set(name, std::move(value));
  return changed;
}

std::string_view KindName(AttributeKind kind) {
  static constexpr std::array<std::string_view, std::variant_size_v<Attribute>> kNames = {
      "int",   "float", "bool",        "string", "ints", "dim",
      "shape", "dtype", "loss_reduce", "tensor", "graph"};
  return kNames[static_cast<size_t>(kind)];
}

Attributes Complete(const Attributes& given, const std::vector<AttributeSpec>& specs) {
  for (const auto& [name, value] : given) {
    if (std::ranges::find(specs, name, &AttributeSpec::name) != specs.end()) continue;
    const std::string known = absl::StrJoin(
        specs, ", ", [](std::string* out, const AttributeSpec& spec) { *out += spec.name; });
    Fail("unknown attribute \"", name, "\"; this op takes ", known.empty() ? "none" : known);
  }
  Attributes complete;
  for (const AttributeSpec& spec : specs) {
    if (const Attribute* value = given.Find(spec.name)) {
      complete.Set(spec.name, ConvertToKind(*value, spec));
    } else if (spec.presence == AttributeSpec::Presence::kDefaulted) {
      complete.Set(spec.name, spec.fallback);
    } else {
      Require(spec.presence == AttributeSpec::Presence::kOptional, "attribute \"", spec.name,
              "\" is missing");
    }
  }
  return complete;
}

}  // namespace pullback::internal
