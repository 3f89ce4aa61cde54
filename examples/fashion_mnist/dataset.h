// Zalando Research's Fashion-MNIST, as Debian's dataset-fashion-mnist installs it.
#pragma once

#include <pullback/dataset.h>

#include <string>

namespace fashion_mnist {

inline constexpr int64_t kSide = 28;
inline constexpr int64_t kClasses = 10;

// uint8 "images" [examples, 28, 28] and "labels" [examples]. `part` is "train" or "t10k".
absl::StatusOr<pullback::Dataset> Read(const std::string& part);

}  // namespace fashion_mnist
