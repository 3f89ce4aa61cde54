#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "pullback/tensor.h"

namespace pullback {

namespace internal {
class StateStore;
}

// Everything that outlives a run: parameters, optimizer moments, running statistics, and the seed
// and step of the random draws. A State is a handle, so its copies share their contents; Clone
// makes an independent one. It is safe to use from many threads, which are served in turn.
class State {
 public:
  explicit State(uint64_t seed = 0);
  State(const State&) = default;
  State& operator=(const State&) = default;
  // Moving copies too, so that no handle is ever empty.
  State(State&& other) noexcept { store_ = other.store_; }  // NOLINT(*-member-initializer)
  State& operator=(State&& other) noexcept { return *this = other; }  // NOLINT(*-assign*)

  absl::StatusOr<State> Clone() const;

  // The names of all tensors, sorted.
  std::vector<std::string> Names() const;
  // A copy of the named tensor.
  absl::StatusOr<Tensor> Get(std::string_view name) const;
  // Overwrites the named tensor, whose dtype and shape must match.
  absl::Status Set(std::string_view name, const TensorView& value);
  // Overwrites each tensor with its namesake in `source`. An error changes nothing.
  absl::Status CopyFrom(const State& source) { return BlendFrom(source, 1); }
  // Moves each float tensor the fraction `weight` of the way to its namesake in `source`, as a
  // target network or a moving average needs, and copies the others. An error changes nothing.
  absl::Status BlendFrom(const State& source, double weight);

  // A float32 tensor may be stored as bfloat16 or float16, in memory and in files, as it is when it
  // was loaded from those. Graphs, Get and Set still see float32. It goes back to float32 when a
  // program that updates it is compiled, or when it is given values that 16 bits cannot hold.
  absl::StatusOr<DType> StorageOf(std::string_view name) const;
  // Rounds a float32 tensor to bfloat16 or float16 and stores it so, or stores it as float32 again.
  absl::Status StoreAs(std::string_view name, DType dtype);

  // Keys the initializers and the random ops.
  uint64_t seed() const;
  void set_seed(uint64_t seed);
  // The number of runs that have drawn random values. Setting it back replays their draws.
  int64_t step() const;
  void set_step(int64_t step);

  internal::StateStore& store() const { return *store_; }

 private:
  std::shared_ptr<internal::StateStore> store_;
};

}  // namespace pullback
