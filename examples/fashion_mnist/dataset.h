// Zalando Research's Fashion-MNIST, as Debian's dataset-fashion-mnist installs it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace fashion_mnist {

inline constexpr int64_t kSide = 28;
inline constexpr int64_t kPixels = kSide * kSide;
inline constexpr int64_t kClasses = 10;

struct Dataset {
  int64_t size() const { return std::ssize(labels); }

  std::vector<uint8_t> images;
  std::vector<uint8_t> labels;
};

// `part` is "train" or "t10k".
absl::StatusOr<Dataset> Read(const std::string& part);

}  // namespace fashion_mnist
