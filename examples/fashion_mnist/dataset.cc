#include "dataset.h"

#include <zlib.h>

#include <memory>

namespace fashion_mnist {
namespace {

// An IDX file is a magic number, a big-endian size for each axis, and then the elements.
absl::StatusOr<pullback::Tensor> ReadIdx(const std::string& name, pullback::Extents item_shape) {
  const std::string path = "/usr/share/datasets/fashion-mnist/" + name;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (file == nullptr) {
    return absl::NotFoundError(path + " is missing; install dataset-fashion-mnist");
  }
  const auto fill = [&](std::span<uint8_t> bytes) {
    return gzread(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes);
  };
  std::vector<uint8_t> header(8 + 4 * item_shape.size());
  if (fill(header) && header[3] == 1 + item_shape.size() && header[4] == 0) {
    item_shape.insert(item_shape.begin(), header[5] << 16 | header[6] << 8 | header[7]);
    pullback::Tensor elements(pullback::kUint8, item_shape);
    if (fill(elements.values<uint8_t>())) return elements;
  }
  return absl::DataLossError(path + " is damaged");
}

}  // namespace

absl::StatusOr<pullback::Dataset> Read(const std::string& part) {
  auto images = ReadIdx(part + "-images-idx3-ubyte.gz", {kSide, kSide});
  if (!images.ok()) return images.status();
  auto labels = ReadIdx(part + "-labels-idx1-ubyte.gz", {});
  if (!labels.ok()) return labels.status();
  return pullback::TensorDataset({{"images", *std::move(images)}, {"labels", *std::move(labels)}});
}

}  // namespace fashion_mnist
