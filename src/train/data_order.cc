#include <algorithm>
#include <numeric>

#include "base/philox.h"
#include "pullback/dataset.h"

namespace pullback {
namespace {

// std::shuffle may differ between standard libraries, and a checkpoint must resume on any.
void Shuffle(auto& items, uint64_t key) {
  for (size_t i = items.size(); i > 1; --i) {
    std::swap(items[i - 1], items[internal::FoldKey(key, i) % i]);
  }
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
    const auto [latest, is_new] = filling.try_emplace(data.bucket ? data.bucket(example) : 0);
    if (is_new || std::ssize(batches[latest->second]) >= options.size) {
      latest->second = batches.size();
      batches.emplace_back();
    }
    batches[latest->second].push_back(example);
  }
  if (options.largest_first) std::ranges::stable_sort(batches, std::greater(), &Minibatch::size);
  return batches;
}

}  // namespace pullback
