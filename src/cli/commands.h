// The subcommands. Each prints its result, and throws Failure for bad input or a failed check.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace pullback::cli {

struct Failure : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void OrFail(const absl::Status& status) {
  if (!status.ok()) throw Failure(std::string(status.message()));
}

template <typename T>
T OrFail(absl::StatusOr<T> result) {
  OrFail(result.status());
  return *std::move(result);
}

struct InputFiles {
  std::string archive;              // A .npz file, or empty.
  std::vector<std::string> arrays;  // Each is NAME=FILE.npy.
};

struct RunArguments {
  std::string graph;
  InputFiles inputs;
  std::string out;
  int threads = 0;
  bool training = false;
  bool check_finite = false;
  std::optional<uint64_t> seed;
};
void Run(const RunArguments& arguments);

struct GradArguments {
  std::string graph;
  std::string of;
  std::vector<std::string> wrt;
  std::string out;
};
void AddGradients(const GradArguments& arguments);

struct CheckArguments {
  std::string graph;
  InputFiles inputs;
  int order = 2;
};
void CheckGraph(const CheckArguments& arguments);

struct InspectArguments {
  std::string graph;
  bool plan = false;
  std::vector<std::string> dims;  // Each is NAME=SIZE.
};
void Inspect(const InspectArguments& arguments);

struct BenchArguments {
  std::string graph;
  InputFiles inputs;
  std::vector<std::string> dims;
  int threads = 0;
  bool training = false;
  double seconds = 1;
  std::string trace;
};
void Bench(const BenchArguments& arguments);

// For a named dimension that neither --dim nor an input gives.
inline constexpr int64_t kUsualDimSize = 32;

// The two sides of NAME=VALUE.
inline std::pair<std::string, std::string> SplitAssignment(const std::string& text) {
  const size_t equals = text.find('=');
  return {text.substr(0, equals), text.substr(equals + 1)};
}

}  // namespace pullback::cli
