#include <array>
#include <charconv>
#include <ostream>
#include <string>

#include "base/convert.h"
#include "base/error.h"
#include "pullback/shape.h"
#include "pullback/tensor.h"

namespace pullback {
namespace {

constexpr int64_t kMostShownWhole = 1000;
constexpr int64_t kShownAtEachEnd = 3;

// The shortest text that reads back as the same T.
template <Element T>
std::string Shortest(DType dtype, const void* element) {
  T value{};
  internal::FindConverter(dtype, kDTypeOf<T>)(element, &value, 1);
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

std::string ElementText(const Tensor& tensor, int64_t position) {
  const DType dtype = tensor.dtype();
  const void* element = static_cast<const std::byte*>(tensor.data()) + position * SizeOf(dtype);
  if (dtype == kBool) return *static_cast<const bool*>(element) ? "true" : "false";
  if (dtype == kFloat64) return Shortest<double>(dtype, element);
  return IsFloat(dtype) ? Shortest<float>(dtype, element) : Shortest<int64_t>(dtype, element);
}

std::string BlockText(const Tensor& tensor, int axis, int64_t block) {
  if (axis == tensor.rank()) return ElementText(tensor, block);
  const int64_t size = tensor.shape()[axis];
  const bool abridged = tensor.size() > kMostShownWhole && size > 2 * kShownAtEachEnd;
  std::string text = "[";
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) text += ", ";
    if (abridged && i == kShownAtEachEnd) {
      text += "..., ";
      i = size - kShownAtEachEnd;
    }
    text += BlockText(tensor, axis + 1, block * size + i);
  }
  return text + "]";
}

}  // namespace

std::string ToString(const Tensor& tensor) {
  return internal::Text(tensor.dtype(), tensor.shape(), " ",
                        tensor.size() == 0 ? "[]" : BlockText(tensor, 0, 0));
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << ToString(tensor);
}
std::ostream& operator<<(std::ostream& out, const TensorView& view) { return out << Tensor(view); }
std::ostream& operator<<(std::ostream& out, const Extents& extents) {
  return out << ToString(extents);
}
std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << ToString(shape); }
std::ostream& operator<<(std::ostream& out, const Dim& dim) { return out << dim.ToString(); }
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << DTypeName(dtype); }

}  // namespace pullback
