#include "train/data_order.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/philox.h"

namespace pullback {
namespace {

// std::shuffle may differ between standard libraries, and a checkpoint must resume on any.
void Shuffle(auto& items, uint64_t key) {
  for (size_t i = items.size(); i > 1; --i) {
    std::swap(items[i - 1], items[internal::FoldKey(key, i) % i]);
  }
}

int64_t BucketOf(const Dataset& data, int64_t example) {
  return data.bucket ? data.bucket(example) : 0;
}

void Arrange(std::vector<Minibatch>& batches, const BatchOptions& options) {
  if (options.largest_first) std::ranges::stable_sort(batches, std::greater(), &Minibatch::size);
}

}  // namespace

std::vector<Minibatch> OrderMinibatches(const Dataset& data, const BatchOptions& options,
                                        int64_t epoch) {
  const uint64_t key = internal::FoldKey(options.seed, epoch);
  Minibatch examples(std::max<int64_t>(data.size, 0));
  std::iota(examples.begin(), examples.end(), int64_t{0});
  if (options.shuffle) Shuffle(examples, key);

  std::vector<Minibatch> batches;
  std::map<int64_t, size_t> filling;  // For each bucket, its latest minibatch.
  for (const int64_t example : examples) {
    const auto [latest, is_new] = filling.try_emplace(BucketOf(data, example));
    if (is_new || std::ssize(batches[latest->second]) >= options.size) {
      latest->second = batches.size();
      batches.emplace_back();
    }
    batches[latest->second].push_back(example);
  }
  Arrange(batches, options);
  return batches;
}

void internal::EvenOut(std::vector<Minibatch>& batches, const Dataset& data,
                       const BatchOptions& options) {
  std::map<int64_t, std::vector<Minibatch*>> buckets;
  for (Minibatch& batch : batches) buckets[BucketOf(data, batch[0])].push_back(&batch);
  for (const auto& [bucket, members] : buckets) {
    if (std::ssize(*members.back()) >= options.size - options.size / 4) continue;
    Minibatch examples;
    for (const Minibatch* batch : members) {
      examples.insert(examples.end(), batch->begin(), batch->end());
    }
    auto end = examples.end();
    for (int64_t left = std::ssize(members); left > 0; --left) {
      const auto begin = end - (end - examples.begin()) / left;
      members[left - 1]->assign(begin, std::exchange(end, begin));
    }
  }
  Arrange(batches, options);
}

}  // namespace pullback
