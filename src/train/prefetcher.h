#pragma once

#include <atomic>
#include <deque>
#include <thread>

#include "pullback/dataset.h"
#include "tbb/concurrent_queue.h"

namespace pullback::internal {

// Reads minibatches in order, ahead of their use. It has a thread of its own, because a source may
// wait for a disk, which a TBB worker should not.
class Prefetcher {
 public:
  Prefetcher(const Dataset& data, std::vector<Minibatch> batches, int64_t ahead);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  // At most once for each minibatch.
  absl::StatusOr<NamedTensors> Next();

 private:
  // Small minibatches are handed over several at a time. Waking the reader takes a core from the
  // step.
  using Parcel = std::deque<absl::StatusOr<NamedTensors>>;

  tbb::concurrent_bounded_queue<Parcel> ready_;
  Parcel opened_;
  std::atomic<bool> stopping_ = false;
  std::thread reader_;
};

}  // namespace pullback::internal
