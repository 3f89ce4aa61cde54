#pragma once

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "pullback/tensor.h"

namespace pullback {

// The processes that train one model together. All of them make each call, in the same order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // Replaces a float32 or float64 array by its sum over the ranks, with the same bits on each.
  virtual absl::Status Sum(Tensor& array) = 0;
  // From rank 0 to the others.
  virtual absl::Status Broadcast(std::span<std::byte> bytes) = 0;
};

// All the processes that mpirun started. It loads Pullback's MPI component, and starts and ends MPI
// unless the program has started it already.
absl::StatusOr<std::unique_ptr<Communicator>> JoinMpi();

}  // namespace pullback
