#include "train/prefetcher.h"

namespace pullback::internal {

namespace {

constexpr int64_t kBytesInAParcel = 1 << 20;
constexpr size_t kMostInAParcel = 16;

absl::StatusOr<NamedTensors> Read(const Dataset& data, const Minibatch& examples) {
  try {
    return data.read(examples);
  } catch (const std::exception& error) {
    return absl::UnknownError(std::string("reading the data threw: ") + error.what());
  }
}

int64_t BytesIn(const absl::StatusOr<NamedTensors>& batch) {
  int64_t bytes = 0;
  if (!batch.ok()) return kBytesInAParcel;
  for (const auto& [name, array] : *batch) bytes += array.byte_size();
  return bytes;
}

}  // namespace

Prefetcher::Prefetcher(const Dataset& data, std::vector<Minibatch> batches, int64_t ahead) {
  ready_.set_capacity(ahead);
  reader_ = std::thread([this, &data, batches = std::move(batches)] {
    for (size_t next = 0; next < batches.size() && !stopping_;) {
      // The first parcels are small, so that the first step need not wait.
      const size_t end =
          std::min(batches.size(), next + std::clamp<size_t>(next, 1, kMostInAParcel));
      Parcel parcel;
      for (int64_t bytes = 0; next < end && bytes < kBytesInAParcel && !stopping_; ++next) {
        bytes += BytesIn(parcel.emplace_back(Read(data, batches[next])));
      }
      ready_.push(std::move(parcel));
    }
  });
}

// The reader pushes at most once more, and needs room for that.
Prefetcher::~Prefetcher() {
  stopping_ = true;
  while (ready_.try_pop(opened_)) opened_.clear();
  reader_.join();
}

absl::StatusOr<NamedTensors> Prefetcher::Next() {
  if (opened_.empty()) ready_.pop(opened_);
  absl::StatusOr<NamedTensors> batch = std::move(opened_.front());
  opened_.pop_front();
  return batch;
}

}  // namespace pullback::internal
