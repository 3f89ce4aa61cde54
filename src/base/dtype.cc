#include "pullback/dtype.h"

#include <array>

#include "base/visit_dtype.h"

namespace pullback {

std::string_view DTypeName(DType dtype) {
  static constexpr std::array<std::string_view, 9> kNames = {
      "float32", "float64", "int32", "int64", "bool", "float16", "bfloat16", "int8", "uint8"};
  return kNames[static_cast<size_t>(dtype)];
}

int64_t SizeOf(DType dtype) {
  return internal::VisitDType(dtype, []<typename T>() { return int64_t{sizeof(T)}; });
}

}  // namespace pullback
