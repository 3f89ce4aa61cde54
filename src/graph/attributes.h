#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "pullback/loss_reduce.h"
#include "pullback/shape.h"
#include "pullback/tensor.h"

namespace pullback::internal {

struct Function;

using Ints = std::vector<int64_t>;
using TensorPtr = std::shared_ptr<const Tensor>;
using FunctionPtr = std::shared_ptr<const Function>;

using Attribute = std::variant<int64_t, double, bool, std::string, Ints, Dim, Shape, DType,
                               LossReduce, TensorPtr, FunctionPtr>;

// In the order of Attribute's alternatives, and named as in the file format.
enum class AttributeKind : uint8_t {
  kInt,
  kFloat,
  kBool,
  kString,
  kInts,
  kDim,
  kShape,
  kDType,
  kLossReduce,
  kTensor,
  kGraph,
};

inline AttributeKind KindOf(const Attribute& value) {
  return static_cast<AttributeKind>(value.index());
}

// The settings of a node that are fixed when the graph is built.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

  const Attribute* Find(std::string_view name) const;
  bool Has(std::string_view name) const { return Find(name) != nullptr; }
  void Set(std::string_view name, Attribute value);
  Attributes With(std::string_view name, Attribute value) const;

  template <typename T>
  const T& Get(std::string_view name) const {
    return std::get<T>(At(name));
  }
  int64_t Int(std::string_view name) const { return Get<int64_t>(name); }
  double Float(std::string_view name) const { return Get<double>(name); }
  bool Bool(std::string_view name) const { return Get<bool>(name); }

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  auto begin() { return entries_.begin(); }
  auto end() { return entries_.end(); }

  // Tensors and subgraphs compare by address.
  bool operator==(const Attributes&) const = default;

 private:
  const Attribute& At(std::string_view name) const;

  std::vector<Entry> entries_;
};

// An attribute that an op accepts.
struct AttributeSpec {
  enum class Presence : uint8_t { kRequired, kOptional, kDefaulted };

  // An attribute with a default, which also gives its kind.
  AttributeSpec(std::string name, Attribute fallback)
      : name(std::move(name)), kind(KindOf(fallback)), fallback(std::move(fallback)) {}
  AttributeSpec(std::string name, AttributeKind kind, Presence presence = Presence::kRequired)
      : name(std::move(name)), kind(kind), presence(presence) {}

  std::string name;
  AttributeKind kind;
  Presence presence = Presence::kDefaulted;
  Attribute fallback;
};

std::string_view KindName(AttributeKind kind);

// `given` in the order of `specs`, with defaults filled in. Throws Error for an attribute that is
// unknown, missing or of the wrong kind.
Attributes Complete(const Attributes& given, const std::vector<AttributeSpec>& specs);

}  // namespace pullback::internal
