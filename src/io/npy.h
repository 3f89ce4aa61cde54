// NumPy's .npy format, as numpy.lib.format specifies it. These throw Error.
#pragma once

#include <string>
#include <string_view>

#include "io/file.h"
#include "pullback/tensor.h"

namespace pullback::internal {

struct NpyLayout {
  // `data` is where the elements lie.
  TensorView View(const void* data) const;

  DType dtype;
  Extents shape;
  bool big_endian;
  bool fortran_order;
  size_t data_offset;
};

// It checks that `bytes`, the whole file, holds exactly the elements.
NpyLayout ReadNpyHeader(std::string_view bytes);
// Turns elements as the file has them into valid ones of this machine.
void MakeNative(const NpyLayout& layout, Tensor& tensor);

Tensor DecodeNpy(std::string_view bytes);
std::string EncodeNpy(const Tensor& tensor);

void WriteNpz(const TensorPointers& tensors, const std::filesystem::path& path);

}  // namespace pullback::internal
