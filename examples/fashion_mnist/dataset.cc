#include "dataset.h"

#include <zlib.h>

#include <memory>

namespace fashion_mnist {
namespace {

// An IDX file is a magic number, a big-endian size for each axis, and then the elements.
absl::StatusOr<std::vector<uint8_t>> ReadIdx(const std::string& name, int rank, int64_t item_size) {
  const std::string path = "/usr/share/datasets/fashion-mnist/" + name;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (file == nullptr) {
    return absl::NotFoundError(path + " is missing; install dataset-fashion-mnist");
  }
  const auto fill = [&](std::vector<uint8_t>& bytes) {
    return gzread(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes);
  };
  std::vector<uint8_t> header(4 + 4 * rank);
  if (fill(header) && header[3] == rank && header[4] == 0) {
    std::vector<uint8_t> elements((header[5] << 16 | header[6] << 8 | header[7]) * item_size);
    if (fill(elements)) return elements;
  }
  return absl::DataLossError(path + " is damaged");
}

}  // namespace

absl::StatusOr<Dataset> Read(const std::string& part) {
  auto images = ReadIdx(part + "-images-idx3-ubyte.gz", 3, kPixels);
  if (!images.ok()) return images.status();
  auto labels = ReadIdx(part + "-labels-idx1-ubyte.gz", 1, 1);
  if (!labels.ok()) return labels.status();
  if (images->size() != labels->size() * kPixels) {
    return absl::DataLossError("the images and the labels differ in number");
  }
  return Dataset{*std::move(images), *std::move(labels)};
}

}  // namespace fashion_mnist
