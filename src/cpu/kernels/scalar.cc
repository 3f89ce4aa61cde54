// Kernels that take one element at a time.
#include <cstring>

#include "base/convert.h"
#include "base/visit_dtype.h"
#include "cpu/kernels/indexing.h"
#include "cpu/kernels/kernel.h"
#include "graph/scalar_math.h"

namespace pullback::internal {
namespace {

struct Position {
  template <typename T>
  T& At(size_t array) const {
    return call.Row<T>(array, i, j)[k * call.stride(array, 2)];
  }

  const KernelCall& call;
  int64_t i;
  int64_t j;
  int64_t k;
};

template <Primitive kOp, typename T>
bool ApplyAt(const Position& p) {
  const auto at = [&]<typename Element>(size_t operand) { return p.At<Element>(1 + operand); };
  return ApplyToElement<kOp, T>(at, p.At<ResultOf<kOp, T>>(0));
}

template <Primitive kOp, typename T>
bool MapScalars(const KernelCall& call) {
  if ((call.extent[0] | call.extent[1] | call.extent[2]) == 1) {
    return ApplyAt<kOp, T>({call, 0, 0, 0});
  }
  for (int64_t i = 0; i < call.extent[0]; ++i) {
    for (int64_t j = 0; j < call.extent[1]; ++j) {
      for (int64_t k = 0; k < call.extent[2]; ++k) {
        if (!ApplyAt<kOp, T>({call, i, j, k})) return false;
      }
    }
  }
  return true;
}

bool CastRows(const KernelCall& call) {
  const auto to = static_cast<DType>(call.layout->parameters[0]);
  const auto from = static_cast<DType>(call.layout->parameters[1]);
  const Converter convert = FindConverter(from, to);
  const auto row = [&](size_t array, int64_t width, int64_t i, int64_t j) {
    return static_cast<std::byte*>(call.data[array]) +
           (i * call.stride(array, 0) + j * call.stride(array, 1)) * width;
  };
  const int64_t to_width = SizeOf(to);
  const int64_t from_width = SizeOf(from);
  for (int64_t i = 0; i < call.extent[0]; ++i) {
    for (int64_t j = 0; j < call.extent[1]; ++j) {
      convert(row(1, from_width, i, j), row(0, to_width, i, j), call.extent[2]);
    }
  }
  return true;
}

template <typename T>
bool Count(const KernelCall& call) {
  T* result = call.Row<T>(0, 0, 0);
  for (int64_t k = 0; k < call.extent[2]; ++k) result[k] = static_cast<T>(call.first + k);
  return true;
}

template <typename Bits>
bool GatherRows(const KernelCall& call) {
  const int64_t width = call.extent[2];
  const int64_t step = call.stride(1, 2);
  if (width == 1) {
    return ForEachIndex<Bits>(
        call, 0, [](Bits* to, const Bits* from) { std::memcpy(to, from, sizeof(Bits)); });
  }
  return ForEachIndex<Bits, true>(call, 0, [=](Bits* to, const Bits* from) {
    if (step == 1) {
      std::memcpy(to, from, width * sizeof(Bits));
    } else {
      for (int64_t k = 0; k < width; ++k) std::memcpy(to + k, from + k * step, sizeof(Bits));
    }
  });
}

}  // namespace

Kernel FindScalarElementwise(Primitive primitive, DType dtype) {
  return VisitArithmetic(dtype, [primitive]<typename T>() {
    return VisitElementwise<Kernel>(primitive, []<Primitive kOp>() -> Kernel {
      if constexpr (IsDefinedFor<kOp, T>()) return MapScalars<kOp, T>;
      return nullptr;
    });
  });
}

Kernel FindCast() { return CastRows; }

Kernel FindIota(DType dtype) {
  return VisitArithmetic(dtype, []<typename T>() -> Kernel { return Count<T>; });
}

Kernel FindGather(DType dtype) {
  return VisitBits(dtype, []<typename Bits>() -> Kernel { return GatherRows<Bits>; });
}

}  // namespace pullback::internal
