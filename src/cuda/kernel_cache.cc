#include "cuda/kernel_cache.h"

#include <future>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "cuda/disk_cache.h"
#include "cuda/prelude.h"

namespace pullback::internal::cuda {
namespace {

constexpr int64_t kPlansKept = 64;
// This much of the kernels' text takes about as long as starting a compilation.
constexpr size_t kLeastModuleBytes = 8 << 10;

std::string KernelName(size_t index) { return Text("Kernel", index); }

// One for each core. The longest goes first, and each to the module that is shortest so far.
std::vector<Module> Deal(std::vector<std::string> definitions) {
  size_t bytes = 0;
  for (const std::string& definition : definitions) bytes += definition.size();
  const size_t cores = std::max(1U, std::thread::hardware_concurrency());
  std::vector<Module> modules(std::min({definitions.size(), cores, 1 + bytes / kLeastModuleBytes}));
  std::vector<size_t> sizes(modules.size());
  std::ranges::stable_sort(definitions, std::greater(), &std::string::size);
  for (std::string& definition : definitions) {
    const auto shortest = std::ranges::min_element(sizes);
    *shortest += definition.size();
    modules[shortest - sizes.begin()].definitions.push_back(std::move(definition));
  }
  return modules;
}

// Each kernel brings its own copy of the functions that it calls.
std::string SourceOf(const Module& module) {
  std::string source = kPrelude;
  for (size_t i = 0; const std::string& definition : module.definitions) {
    const std::string name = KernelName(i++);
    source += Text("\nnamespace of_", name, " {\n",
                   absl::StrReplaceAll(definition, {{"$name", name}}), "}\n");
  }
  return source;
}

// Gives each of the definitions that has no kernel yet the module's, if that has one.
void TakeKernels(Device& device, const Module& module, std::span<const std::string> definitions,
                 std::span<Kernel> kernels) {
  const Device::Turn turn(device);
  const std::shared_ptr<CUmod_st> loaded = device.Load(module.image);
  for (size_t i = 0; i < module.definitions.size(); ++i) {
    const size_t wanted =
        std::ranges::find(definitions, module.definitions[i]) - definitions.begin();
    if (wanted < kernels.size() && kernels[wanted] == nullptr) {
      kernels[wanted] = device.KernelOf(loaded, KernelName(i));
    }
  }
}

// Finds the kernels that are null on the disk, or compiles them.
void Complete(Device& device, std::span<const std::string> definitions, std::span<Kernel> kernels) {
  const DiskCache disk(Text(device.DescribeCompiler(), "\n", kPrelude));
  std::vector<std::string> missing;
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (kernels[i] != nullptr) continue;
    if (const std::optional<Module> module = disk.Find(definitions[i])) {
      TakeKernels(device, *module, definitions, kernels);
    } else {
      missing.push_back(definitions[i]);
    }
  }
  std::vector<std::future<Module>> compiled;
  for (Module& dealt : Deal(std::move(missing))) {
    compiled.push_back(std::async(std::launch::async, [&, module = std::move(dealt)]() mutable {
      module.image = device.Compile(SourceOf(module));
      disk.Keep(module);
      return std::move(module);
    }));
  }
  for (std::future<Module>& module : compiled) {
    TakeKernels(device, module.get(), definitions, kernels);
  }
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
  for (const std::string& definition : definitions) {
    kernels.push_back(recent.Find(device, definition));
  }
  if (std::ranges::count(kernels, Kernel()) > 0) Complete(device, definitions, kernels);
  recent.NotePlan(device, definitions, kernels);
  return kernels;
}

}  // namespace pullback::internal::cuda
