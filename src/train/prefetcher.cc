#include "train/prefetcher.h"

namespace pullback::internal {

Prefetcher::Prefetcher(const Dataset& data, std::vector<Minibatch> batches, int64_t ahead) {
  ready_.set_capacity(ahead);
  reader_ = std::thread([this, &data, batches = std::move(batches)] {
    for (size_t i = 0; i < batches.size() && !stopping_; ++i) {
      try {
        ready_.push(data.read(batches[i]));
      } catch (const std::exception& error) {
        ready_.push(absl::UnknownError(std::string("reading the data threw: ") + error.what()));
      }
    }
  });
}

// The reader pushes at most once more, and needs room for that.
Prefetcher::~Prefetcher() {
  stopping_ = true;
  absl::StatusOr<NamedTensors> unused;
  while (ready_.try_pop(unused)) {
  }
  reader_.join();
}

absl::StatusOr<NamedTensors> Prefetcher::Next() {
  absl::StatusOr<NamedTensors> batch;
  ready_.pop(batch);
  return batch;
}

}  // namespace pullback::internal
