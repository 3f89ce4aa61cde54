// From a dtype known at run time to a C++ type.
#pragma once

#include "pullback/dtype.h"

namespace pullback::internal {

constexpr bool IsArithmetic(DType dtype) { return dtype <= kBool; }

// Calls `visit.operator()<T>()`. The dtype must be arithmetic.
template <typename Visitor>
auto VisitArithmetic(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case kFloat32: return visit.template operator()<float>();
    case kFloat64: return visit.template operator()<double>();
    case kInt32: return visit.template operator()<int32_t>();
    case kInt64: return visit.template operator()<int64_t>();
    default: return visit.template operator()<bool>();
  }
}

template <typename Visitor>
auto VisitDType(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case kFloat16: return visit.template operator()<Float16>();
    case kBFloat16: return visit.template operator()<BFloat16>();
    case kInt8: return visit.template operator()<int8_t>();
    case kUint8: return visit.template operator()<uint8_t>();
    default: return VisitArithmetic(dtype, visit);
  }
}

// Visits the unsigned integer of the dtype's width, for code that only moves elements.
template <typename Visitor>
auto VisitBits(DType dtype, const Visitor& visit) {
  switch (SizeOf(dtype)) {
    case 1: return visit.template operator()<uint8_t>();
    case 2: return visit.template operator()<uint16_t>();
    case 4: return visit.template operator()<uint32_t>();
    default: return visit.template operator()<uint64_t>();
  }
}

}  // namespace pullback::internal
