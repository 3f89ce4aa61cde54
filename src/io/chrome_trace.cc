// The Trace Event Format, with one complete event ("X") for each task. Times are in microseconds.
#include <set>

#include "absl/strings/str_join.h"
#include "io/file.h"
#include "nlohmann/json.hpp"
#include "pullback/io.h"

namespace pullback {

absl::Status SaveChromeTrace(const RunProfile& profile, const std::filesystem::path& path) {
  return internal::AboutFile(path, [&] {
    nlohmann::json events = nlohmann::json::array();
    for (const RunProfile::Task& task : profile.tasks) {
      const GroupSummary& group = profile.plan.groups[task.group];
      const std::set<std::string> primitives(group.ops.begin(), group.ops.end());
      events.push_back(
          {{"name", internal::Text("group ", task.group, ": ", absl::StrJoin(primitives, ", "))},
           {"ph", "X"},
           {"pid", 0},
           {"tid", task.thread},
           {"ts", 1e6 * task.start},
           {"dur", 1e6 * task.seconds},
           {"args",
            {{"stage", group.stage},
             {"rows", group.rows},
             {"tile rows", group.tile_rows},
             {"nodes", group.sources}}}});
    }
    const nlohmann::json trace = {{"traceEvents", events}, {"displayTimeUnit", "ns"}};
    internal::WriteFileAtomically(
        path, trace.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  });
}

}  // namespace pullback
