#pragma once

#include "base/error.h"
#include "pullback/communicator.h"
#include "pullback/program.h"

namespace pullback::internal {

// The ranks of a communicator, or this process alone. Every rank makes each call. They throw Error.
class Team {
 public:
  explicit Team(Communicator* communicator = nullptr) : communicator_(communicator) {}

  int rank() const { return communicator_ == nullptr ? 0 : communicator_->rank(); }
  int size() const { return communicator_ == nullptr ? 1 : communicator_->size(); }
  bool allows_any_thread() const { return size() > 1 && communicator_->allows_any_thread(); }
  // `options`, with "cuda" as the GPU of this rank.
  CompileOptions OnOwnDevice(CompileOptions options) const;

  void Sum(Tensor& array) const;
  // If `status` is an error on any rank, they all throw, so that none is left waiting.
  std::vector<double> SumUnlessFailed(std::vector<double> numbers,
                                      const absl::Status& status) const;
  void Agree(const absl::Status& status) const { SumUnlessFailed({}, status); }

  // These give every rank what the first one has.
  void Share(std::string& text) const;
  void Share(State state) const;

  // Replaces the named float tensors by their mean, weighted by each rank's `share` of 1. Others
  // become the first rank's.
  void Average(State state, const std::vector<std::string>& names, double share) const;

 private:
  void Share(Tensor& tensor) const;

  Communicator* communicator_;
};

}  // namespace pullback::internal
