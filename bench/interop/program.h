// What the C++ sides of these scripts share.
#pragma once

#include <chrono>
#include <cstdlib>
#include <iostream>

#include "absl/status/statusor.h"

namespace pullback {

inline void Checked(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << '\n';
  std::quick_exit(1);
}

template <typename T>
T Checked(absl::StatusOr<T> result) {
  Checked(result.status());
  return *std::move(result);
}

// In seconds.
inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace pullback
