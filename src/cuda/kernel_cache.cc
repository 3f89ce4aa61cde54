#include "cuda/kernel_cache.h"

#include <future>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "cuda/prelude.h"

namespace pullback::internal::cuda {
namespace {

constexpr int64_t kPlansKept = 64;
// This much of the kernels' text takes about as long as the prelude, which every batch repeats.
constexpr size_t kLeastBatchBytes = 8 << 10;

// Definitions that are compiled into one module.
struct Batch {
  std::string source = kPrelude;
  std::vector<size_t> members;
};

std::string KernelName(size_t index) { return Text("Kernel", index); }

// The longest goes first, and each to the batch that is shortest so far.
std::vector<Batch> Deal(std::span<const std::string> definitions, std::vector<size_t> chosen) {
  size_t bytes = 0;
  for (const size_t i : chosen) bytes += definitions[i].size();
  const size_t cores = std::max(1U, std::thread::hardware_concurrency());
  std::vector<Batch> batches(std::min({chosen.size(), cores, 1 + bytes / kLeastBatchBytes}));
  std::ranges::stable_sort(chosen, std::greater(), [&](size_t i) { return definitions[i].size(); });
  for (const size_t i : chosen) {
    Batch& batch =
        *std::ranges::min_element(batches, {}, [](const Batch& b) { return b.source.size(); });
    batch.source += Text("\nnamespace of_", KernelName(i), " {\n",
                         absl::StrReplaceAll(definitions[i], {{"$name", KernelName(i)}}), "}\n");
    batch.members.push_back(i);
  }
  return batches;
}

// The kernels of the last few plans, on all devices.
class RecentKernels {
 public:
  Kernel Find(const Device& device, const std::string& definition) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find({&device, definition});
    return found == entries_.end() ? Kernel() : found->second.kernel;
  }

  void NotePlan(const Device& device, std::span<const std::string> definitions,
                std::span<const Kernel> kernels) {
    // Unloading takes the device's lock, so it has to wait until ours is released.
    std::vector<Kernel> dropped;
    const std::scoped_lock lock(mutex_);
    ++plans_;
    for (size_t i = 0; i < kernels.size(); ++i) {
      entries_.try_emplace({&device, definitions[i]}, Entry{kernels[i]}).first->second.plan =
          plans_;
    }
    absl::erase_if(entries_, [&](const auto& entry) {
      const bool is_old = entry.second.plan + kPlansKept <= plans_;
      if (is_old) dropped.push_back(entry.second.kernel);
      return is_old;
    });
  }

 private:
  struct Entry {
    Kernel kernel;
    int64_t plan = 0;  // The last that used it.
  };

  std::mutex mutex_;
  absl::flat_hash_map<std::pair<const Device*, std::string>, Entry> entries_;
  int64_t plans_ = 0;
};

}  // namespace

std::vector<Kernel> FindKernels(Device& device, std::span<const std::string> definitions) {
  static auto& recent = *new RecentKernels();
  std::vector<Kernel> kernels;
  std::vector<size_t> missing;
  for (const std::string& definition : definitions) {
    kernels.push_back(recent.Find(device, definition));
    if (kernels.back() == nullptr) missing.push_back(kernels.size() - 1);
  }
  const std::vector<Batch> batches = Deal(definitions, missing);
  std::vector<std::future<std::string>> images;
  for (const Batch& batch : batches) {
    images.push_back(std::async(std::launch::async, [&] { return device.Compile(batch.source); }));
  }
  for (size_t b = 0; b < batches.size(); ++b) {
    const std::string image = images[b].get();
    const Device::Turn turn(device);
    const std::shared_ptr<CUmod_st> module = device.Load(image);
    for (const size_t i : batches[b].members) kernels[i] = device.KernelOf(module, KernelName(i));
  }
  recent.NotePlan(device, definitions, kernels);
  return kernels;
}

}  // namespace pullback::internal::cuda
