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
  // Its place among the ranks of its own machine, which chooses its GPU.
  virtual int rank_on_machine() const { return 0; }
  // Whether calls may come from any thread, one at a time. Only then do the sums of the gradients
  // overlap the backward pass.
  virtual bool allows_any_thread() const { return false; }
  // Replaces a float32 or float64 array by its sum over the ranks, with the same bits on each.
  virtual absl::Status Sum(Tensor& array) = 0;
  // From rank 0 to the others.
  virtual absl::Status Broadcast(std::span<std::byte> bytes) = 0;
};

// All the processes that mpirun started. It loads Pullback's MPI component. Unless the program has
// started MPI already, it does so, and MPI then ends with the process. A call that waits for a rank
// which has left MPI ends the job.
absl::StatusOr<std::unique_ptr<Communicator>> JoinMpi();

}  // namespace pullback
