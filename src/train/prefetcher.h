#pragma once

#include <atomic>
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
  tbb::concurrent_bounded_queue<absl::StatusOr<NamedTensors>> ready_;
  std::atomic<bool> stopping_ = false;
  std::thread reader_;
};

}  // namespace pullback::internal
