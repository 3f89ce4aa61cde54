#include "train/rank_cores.h"

#include <oneapi/tbb/info.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <vector>

#include "absl/strings/numbers.h"
#include "base/error.h"

namespace pullback::internal {
namespace {

int NumberIn(std::string_view text) {
  int number = 0;
  return absl::SimpleAtoi(std::string(text), &number) ? number : -1;
}

std::string_view FromOpenMpi(std::string_view name) {
  const char* value = std::getenv(Text("OMPI_", name).c_str());  // NOLINT(*-mt-unsafe)
  return value == nullptr ? "" : value;
}

// mpirun passes on each of its options that places ranks as one of these. A mapping to machines or
// slots says nothing of cores.
bool IsBoundByDefault() {
  const auto choices = {
      "hwloc_base_binding_policy", "hwloc_base_bind_to_core",  "hwloc_base_bind_to_socket",
      "hwloc_base_cpu_list",       "hwloc_base_cpu_set",       "hwloc_base_slot_list",
      "rmaps_base_mapping_policy", "rmaps_base_cpus_per_proc", "rmaps_base_cpus_per_rank",
      "rmaps_ppr_n_persocket",     "rmaps_rank_file_path",     "orte_rankfile"};
  const auto is_made = [](const char* choice) {
    const std::string_view value = FromOpenMpi(Text("MCA_", choice));
    return !value.empty() && !value.ends_with("node") && value != "slot";
  };
  return !FromOpenMpi("MCA_orte_bound_at_launch").empty() && std::ranges::none_of(choices, is_made);
}

// A rank may run under a script. Whatever the launcher started leads the group of processes.
pid_t Launcher() {
  std::ifstream status(Text("/proc/", getpgrp(), "/status"));
  pid_t parent = 0;
  for (std::string word; status >> word && word != "PPid:";) {
  }
  return status >> parent ? parent : getppid();
}

int TopologyOf(int cpu, std::string_view level) {
  int number = cpu;
  std::ifstream(Text("/sys/devices/system/cpu/cpu", cpu, "/topology/", level)) >> number;
  return number;
}

// The hardware threads of each core that a process may use, socket by socket.
std::vector<std::vector<int>> CoresOf(pid_t process) {
  cpu_set_t allowed = {};
  sched_getaffinity(process, sizeof(allowed), &allowed);
  std::map<std::pair<int, int>, std::vector<int>> by_place;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    by_place[{TopologyOf(cpu, "physical_package_id"), TopologyOf(cpu, "thread_siblings_list")}]
        .push_back(cpu);
  }
  std::vector<std::vector<int>> cores;
  for (auto& [place, threads] : by_place) cores.push_back(std::move(threads));
  return cores;
}

}  // namespace

void TakeShareOfCores() {
  if (!IsBoundByDefault()) return;
  const std::vector<std::vector<int>> cores = CoresOf(Launcher());
  const int64_t rank = NumberIn(FromOpenMpi("COMM_WORLD_LOCAL_RANK"));
  const int64_t ranks = NumberIn(FromOpenMpi("COMM_WORLD_LOCAL_SIZE"));
  const int64_t count = std::ssize(cores);
  if (rank < 0 || rank >= ranks || ranks > count) return;
  cpu_set_t share = {};
  for (int64_t core = rank * count / ranks; core < (rank + 1) * count / ranks; ++core) {
    for (const int cpu : cores[core]) CPU_SET(cpu, &share);
  }
  std::error_code none;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", none)) {
    sched_setaffinity(NumberIn(thread.path().filename().c_str()), sizeof(share), &share);
  }
  // oneTBB counts the cores once, when it is first used.
  if (const int threads = tbb::info::default_concurrency(); threads < CPU_COUNT(&share)) {
    std::cerr << Text("pullback: this rank uses ", threads, " of its ", CPU_COUNT(&share),
                      " threads; call JoinMpi first, or give mpirun --bind-to none\n");
  }
}

}  // namespace pullback::internal
