#include "cpu/executor/profiler.h"

#include <algorithm>

#include "absl/functional/function_ref.h"

namespace pullback::internal {
namespace {

double Seconds(Profiler::Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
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

void Profiler::RecordTask(const Pass& pass, const Plan& plan, Clock::time_point start) {
  if (const auto first = first_group_.find(&plan); first != first_group_.end()) {
    logs_.local().tasks.push_back(
        {first->second + pass.instructions[0].group, start, Clock::now()});
  }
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
        report.ops.push_back(
            {source.origin->ToString(), std::string(source.name), share * seconds});
      }
      return;
    }
    report.ops.push_back({instruction.origin->ToString(), std::string(instruction.name), seconds,
                          instruction.origin->label});
  });
  for (int thread = 0; const Log& log : logs_) {
    for (const auto& [group, start, end] : log.tasks) {
      report.tasks.push_back({thread, group, Seconds(start - created_), Seconds(end - start)});
    }
    ++thread;
  }
  std::ranges::sort(report.tasks, {}, &RunProfile::Task::start);
  return report;
}

}  // namespace pullback::internal
