#include "cpu/executor/profiler.h"

#include <algorithm>

#include "absl/functional/function_ref.h"

namespace pullback::internal {
namespace {

double Seconds(Profiler::Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

std::vector<int64_t> AwaitedBy(const Stage& stage, int64_t task) {
  std::vector<int64_t> tasks;
  for (int64_t bit = 0; bit < stage.first_task - stage.first_task_of_phase; ++bit) {
    if ((stage.awaited[task - stage.first_task][bit / 64] >> bit % 64 & 1) != 0) {
      tasks.push_back(stage.first_task_of_phase + bit);
    }
  }
  return tasks;
}

}  // namespace

Profiler::Profiler(const Plan& plan) : plan_(plan), first_group_{{&plan, 0}} {
  for (int first = 0; const Part& part : plan.parts) {
    first_group_[part.plan.get()] = first;
    first += static_cast<int>(part.plan->summary.groups.size());
  }
}

void Profiler::RunTile(const Pass& pass, const Tile& tile) {
  std::vector<Clock::duration>& times = logs_.local().times[&pass];
  times.resize(pass.instructions.size());
  Clock::time_point start = Clock::now();
  for (size_t i = 0; i < times.size(); ++i) {
    internal::RunTile(std::span(pass.instructions).subspan(i, 1), tile);
    const Clock::time_point end = Clock::now();
    times[i] += end - std::exchange(start, end);
  }
}

void Profiler::RecordTask(const Plan& plan, const Stage& stage, const Pass& pass, int64_t chunk,
                          Clock::time_point start) {
  const auto first = first_group_.find(&plan);
  if (first == first_group_.end()) return;
  logs_.local().tasks.push_back({&stage,
                                 stage.first_task + (stage.shared ? pass.first_task + chunk : 0),
                                 first->second + pass.instructions[0].group, start, Clock::now()});
}

std::vector<RunProfile::Task> Profiler::ReportTasks() const {
  std::vector<std::pair<Task, int>> by_start;
  for (int thread = 0; const Log& log : logs_) {
    for (const Task& task : log.tasks) by_start.emplace_back(task, thread);
    ++thread;
  }
  std::ranges::sort(by_start, {}, [](const auto& entry) { return entry.first.start; });

  std::vector<RunProfile::Task> tasks;
  const Stage* first_stage = nullptr;  // Of the phase.
  int phase = -1;
  absl::node_hash_map<int64_t, int> reported;  // By its number, the latest of the phase's tasks.
  for (const auto& [task, thread] : by_start) {
    const Stage* first = task.stage;
    while (!first->begins_phase()) --first;
    if (std::exchange(first_stage, first) != first) {
      ++phase;
      reported.clear();
    }
    std::vector<int> after;
    if (reported.contains(task.number)) {
      after = {reported[task.number]};
    } else {
      for (const int64_t awaited : AwaitedBy(*task.stage, task.number)) {
        after.push_back(reported.at(awaited));
      }
    }
    reported[task.number] = static_cast<int>(tasks.size());
    tasks.push_back({thread, task.group, Seconds(task.start - created_),
                     Seconds(task.end - task.start), phase, std::move(after)});
  }
  return tasks;
}

RunProfile Profiler::Report() const {
  RunProfile report = {.plan = plan_.summary,
                       .group_seconds = std::vector<double>(plan_.summary.groups.size())};
  ForEachInstruction(plan_, [&](const Plan& plan, const Pass& pass, size_t i) {
    const Instruction& instruction = pass.instructions[i];
    double seconds = 0;
    for (const Log& log : logs_) {
      if (const auto times = log.times.find(&pass); times != log.times.end()) {
        seconds += Seconds(times->second[i]);
      }
    }
    if (const auto first = first_group_.find(&plan); first != first_group_.end()) {
      report.group_seconds[first->second + instruction.group] += seconds;
    }
    if (instruction.callout && !instruction.callout->subplans.empty()) {
      return;  // Its parts are listed.
    }
    if (instruction.emitted) {
      for (const auto& [source, share] : instruction.emitted->parts) {
        report.ops.push_back({source.origin->ToString(), std::string(source.name), share * seconds,
                              source.origin->label});
      }
      return;
    }
    report.ops.push_back({instruction.origin->ToString(), std::string(instruction.name), seconds,
                          instruction.origin->label});
  });
  report.tasks = ReportTasks();
  return report;
}

}  // namespace pullback::internal
