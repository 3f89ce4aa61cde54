#include "cpu/executor/executor.h"

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/partitioner.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>

#include "base/philox.h"
#include "cpu/executor/profiler.h"
#include "cpu/executor/tile.h"
#include "graph/control_flow.h"

namespace pullback::internal {
namespace {

void RunChunk(const Stage& stage, const Pass& pass, int64_t chunk, Workspace& workspace, int lane) {
  const int64_t first = pass.chunks == 1 ? 0 : chunk * pass.tiles / pass.chunks;
  const int64_t end = pass.chunks == 1 ? pass.tiles : (chunk + 1) * pass.tiles / pass.chunks;
  Profiler* profiler = workspace.profiler;
  const Profiler::Clock::time_point start =
      profiler == nullptr ? Profiler::Clock::time_point() : Profiler::Clock::now();
  for (int64_t index = first; index < end; ++index) {
    if (stage.may_stop) RequireNotStopped(*workspace.stop);
    const int64_t row = index * pass.tile_rows;
    const Tile tile = {.workspace = workspace,
                       .scratch = workspace.scratch(lane),
                       .row = row,
                       .rows = std::min(pass.tile_rows, pass.rows - row),
                       .chunk = chunk,
                       .continues_chunk = index != first};
    if (profiler == nullptr) {
      RunTile(pass.instructions, tile);
    } else {
      profiler->RunTile(pass, tile);
    }
  }
  if (profiler != nullptr) profiler->RecordTask(pass, workspace.plan, start);
}

void RunAlone(const Stage& stage, Workspace& workspace) {
  for (const Pass& pass : stage.passes) {
    for (int64_t chunk = 0; chunk < pass.chunks; ++chunk) {
      RunChunk(stage, pass, chunk, workspace, 0);
    }
  }
}

// A lane starts on the same tasks in every run, whose data its core may still hold. When those are
// done it helps the others, so a thread that comes late or never costs little.
void RunLane(std::span<Workspace::Cursor> cursors, int lane, Task run) {
  for (size_t turn = 0; turn < cursors.size(); ++turn) {
    Workspace::Cursor& cursor = cursors[(lane + turn) % cursors.size()];
    while (cursor.next.load(std::memory_order_relaxed) < cursor.end) {
      const int64_t task = cursor.next.fetch_add(1, std::memory_order_relaxed);
      if (task >= cursor.end) break;
      run(task, lane);
    }
  }
}

void OnLanes(int lanes, const auto& run) {
  if (lanes == 1) return run(0);
  // Isolation keeps this thread from taking up another of the caller's tasks while it holds the
  // state's lock. A context of our own keeps the caller's cancellation from skipping tiles, and
  // gives the workers this thread's rounding mode and flushing to zero.
  tbb::this_task_arena::isolate([&] {
    tbb::task_group_context context(tbb::task_group_context::isolated,
                                    tbb::task_group_context::fp_settings);
    tbb::parallel_for(0, lanes, run, tbb::static_partitioner(), context);
  });
}

void RunShared(const Stage& stage, Workspace& workspace) {
  ShareTasks(workspace, stage.tasks, [&](int64_t task, int lane) {
    const Pass& pass =
        *std::prev(std::ranges::upper_bound(stage.passes, task, {}, &Pass::first_task));
    RunChunk(stage, pass, task - pass.first_task, workspace, lane);
  });
}

void RunStages(std::span<const Stage> stages, Workspace& workspace) {
  for (const Stage& stage : stages) {
    stage.shared ? RunShared(stage, workspace) : RunAlone(stage, workspace);
  }
}

// Calls `run` for the workspace or, if its plan has parts, for each of theirs.
void ForEachPart(Workspace& whole, absl::FunctionRef<void(Workspace&)> run) {
  if (whole.parts.empty()) return run(whole);
  for (size_t i = 0; i < whole.parts.size(); ++i) {
    Workspace& part = *whole.parts[i];
    for (int slot = kFirstInputSlot; const Address& address : whole.plan.parts[i].arrays) {
      part.Set(slot++, whole.slots()[address.slot] + address.offset);
    }
    part.key = whole.key;
    part.profiler = whole.profiler;
    part.stop = whole.stop;
    run(part);
  }
}

void RunOnState(Workspace& workspace, RunMemory& memory, StateStore& store) {
  if (workspace.plan.state_count > 0) store.Fetch();
  if (!memory.IsPackedFrom(store)) {
    ForEachPart(workspace, [](Workspace& part) {
      RunStages(std::span(part.plan.stages).first(part.plan.packing_stages), part);
    });
  }
  if (workspace.plan.writes_state) store.NoteWrite();
  memory.NotePackedFrom(store);  // What the plan itself writes is not packed.
  ForEachPart(workspace, [](Workspace& part) {
    RunStages(std::span(part.plan.stages).subspan(part.plan.packing_stages), part);
  });
}

}  // namespace

void ShareTasks(Workspace& workspace, int64_t tasks, Task run) {
  const auto lanes = static_cast<int>(std::min(tasks, std::ssize(workspace.cursors)));
  const auto cursors = std::span(workspace.cursors).first(lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    cursors[lane].next.store(lane * tasks / lanes, std::memory_order_relaxed);
    cursors[lane].end = (lane + 1) * tasks / lanes;
  }
  OnLanes(lanes, [&](int lane) { RunLane(cursors, lane, run); });
}

void ShareInnerTasks(const Workspace& workspace, int64_t tasks,
                     absl::FunctionRef<void(int64_t)> run) {
  std::atomic<int64_t> next = 0;
  OnLanes(static_cast<int>(std::min(tasks, std::ssize(workspace.cursors))), [&](int /*lane*/) {
    for (int64_t task = next++; task < tasks; task = next++) run(task);
  });
}

void Execute(Workspace& workspace) { RunStages(workspace.plan.stages, workspace); }

void ExecuteRows(Workspace& workspace, int64_t task) {
  const std::span<const Stage> stages = workspace.plan.stages;
  RunStages(stages.first(stages.size() - 1), workspace);
  RunChunk(stages.back(), stages.back().passes[0], task, workspace, 0);
}

void ExecuteStep(Workspace& workspace, RunMemory& memory, StateStore& store) {
  if (!workspace.plan.draws) return RunOnState(workspace, memory, store);
  const int64_t step = store.step++;
  workspace.key = FoldKey(store.seed, step);
  try {
    RunOnState(workspace, memory, store);
  } catch (...) {
    store.GiveBackStep(step);
    throw;
  }
}

}  // namespace pullback::internal
