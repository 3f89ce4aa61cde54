#include "io/npy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "io/file.h"
#include "pullback/io.h"

namespace pullback {
namespace internal {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// In the order of DType. NumPy has no bfloat16.
constexpr std::array<std::string_view, 9> kTypeCodes = {"f4", "f8", "i4", "i8", "b1",
                                                        "f2", "",   "i1", "u1"};

// The header is a Python dict. This is the text from the value of `key` on.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of(' ', header.find(':', header.find(key)) + 1);
  Require(header.find(key) != std::string_view::npos && start != std::string_view::npos,
          "the header has no ", key);
  return header.substr(start);
}

struct ElementFormat {
  DType dtype;
  bool big_endian;
};

ElementFormat ReadDescr(std::string_view value) {
  Require(!value.starts_with('['), "structured arrays are not supported");
  const std::string_view descr = value.substr(1, value.find(value[0], 1) - 1);
  Require(descr.find('O') == std::string_view::npos,
          "it holds pickled Python objects, which are refused");
  const auto* code =
      descr.size() < 2 ? kTypeCodes.end() : std::ranges::find(kTypeCodes, descr.substr(1));
  Require(code != kTypeCodes.end(), "the dtype '", descr,
          "' is not supported; convert it with astype");
  return {static_cast<DType>(code - kTypeCodes.begin()), descr[0] == '>'};
}

Extents ReadShape(std::string_view value) {
  const size_t end = value.find(')');
  Require(value.starts_with('(') && end != std::string_view::npos,
          "the header's shape is not a tuple");
  Extents shape;
  for (const absl::string_view size :
       absl::StrSplit(std::string(value.substr(1, end - 1)), ',', absl::SkipWhitespace())) {
    Require(absl::SimpleAtoi(size, &shape.emplace_back()),
            "the header's shape is not whole numbers");
  }
  return shape;
}

}  // namespace

TensorView NpyLayout::View(const void* data) const {
  const Extents reversed = RowMajorStrides({shape.rbegin(), shape.rend()});
  return {dtype, data, shape,
          fortran_order ? Extents(reversed.rbegin(), reversed.rend()) : RowMajorStrides(shape)};
}

NpyLayout ReadNpyHeader(std::string_view bytes) {
  Require(bytes.starts_with(kMagic) && bytes.size() >= kMagic.size() + 6, "not a .npy file");
  const int version = static_cast<unsigned char>(bytes[kMagic.size()]);
  Require(version >= 1 && version <= 3, ".npy version ", version, " is not supported");
  bytes.remove_prefix(kMagic.size() + 2);
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t header_length = 0;
  std::memcpy(&header_length, bytes.data(), length_bytes);
  Require(length_bytes + header_length <= bytes.size(), "the file ends inside its header");
  const std::string_view header = bytes.substr(length_bytes, header_length);

  const auto [dtype, big_endian] = ReadDescr(ValueOf(header, "descr"));
  const Extents shape = ReadShape(ValueOf(header, "shape"));
  RequireBytesFor(dtype, shape, bytes.size() - length_bytes - header_length);
  return {dtype, shape, big_endian, ValueOf(header, "fortran_order").starts_with("True"),
          kMagic.size() + 2 + length_bytes + header_length};
}

void MakeNative(const NpyLayout& layout, Tensor& tensor) {
  auto* element = static_cast<char*>(tensor.data());
  for (int64_t i = layout.big_endian ? tensor.size() : 0; i > 0;
       --i, element += SizeOf(layout.dtype)) {
    std::reverse(element, element + SizeOf(layout.dtype));
  }
  MakeBoolsValid(tensor);
}

Tensor DecodeNpy(std::string_view bytes) {
  const NpyLayout layout = ReadNpyHeader(bytes);
  Tensor tensor = TensorFromBytes(layout.dtype, layout.shape, bytes.substr(layout.data_offset));
  MakeNative(layout, tensor);
  return layout.fortran_order ? Tensor(layout.View(tensor.data())) : std::move(tensor);
}

std::string EncodeNpy(const Tensor& tensor) {
  const std::string_view code = kTypeCodes[static_cast<size_t>(tensor.dtype())];
  Require(!code.empty(), "NumPy has no ", tensor.dtype(), "; Cast it to float32");
  std::string header =
      Text("{'descr': '", SizeOf(tensor.dtype()) == 1 ? "|" : "<", code,
           "', 'fortran_order': False, 'shape': (", absl::StrJoin(tensor.shape(), ", "),
           tensor.rank() == 1 ? "," : "", "), }");
  // Spaces and a newline pad the start of the data to 64 bytes.
  const size_t preamble = kMagic.size() + 4;
  header.resize((preamble + header.size()) / 64 * 64 + 63 - preamble, ' ');
  header += '\n';
  std::string bytes(kMagic);
  bytes += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  return bytes.append(header).append(BytesOf(tensor));
}

}  // namespace internal

absl::StatusOr<Tensor> LoadNpy(const std::filesystem::path& path) {
  return internal::AboutFile(path, [&] { return internal::DecodeNpy(internal::ReadFile(path)); });
}

absl::Status SaveNpy(const TensorView& tensor, const std::filesystem::path& path) {
  return internal::AboutFile(path, [&] {
    internal::RequireOk(tensor.Validate());
    internal::WriteFileAtomically(path, internal::EncodeNpy(Tensor(tensor)));
  });
}

}  // namespace pullback
