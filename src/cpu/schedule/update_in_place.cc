#include "cpu/schedule/update_in_place.h"

#include <algorithm>

namespace pullback::internal {
namespace {

// Whether `reader` is done with each element of the state by the time that `writer` replaces it.
bool ReadsFirst(const Loops& loops, int reader_index, int writer_index, int state) {
  const Operation& reader = loops.operations[reader_index];
  const Operation& writer = loops.operations[writer_index];
  if (reader.stage != writer.stage) return reader.stage < writer.stage;
  if (reader.group != writer.group || reader_index > writer_index) return false;
  const auto safe = [&](const Access& access) {
    if (access.buffer != state) return true;
    return reader_index == writer_index ? ReadsWhatItWrites(writer, access)
                                        : IsRowwise(loops, reader, access);
  };
  return std::ranges::all_of(reader.operands(), safe) &&
         std::ranges::all_of(writer.results(), [&](const Access& result) {
           return IsRowwise(loops, writer, result);
         });
}

}  // namespace

void UpdateInPlace(Loops& loops) {
  int last_failure = -1;
  for (const Operation& operation : loops.operations) {
    if (operation.can_fail()) last_failure = std::max(last_failure, operation.stage);
  }
  for (const Operation& commit : loops.operations) {
    if (commit.kind != Operation::Kind::kCommit) continue;
    const int state = commit.arrays[0].buffer;
    const Buffer& old_value = loops.buffers[state];
    Buffer& new_value = loops.buffers[commit.arrays[1].buffer];
    const auto may_overwrite = [&](int writer) {
      return loops.operations[writer].stage > last_failure &&
             std::ranges::all_of(old_value.readers, [&](int reader) {
               return ReadsFirst(loops, reader, writer, state);
             });
    };
    if (old_value.home != Home::kState || !std::ranges::all_of(new_value.writers, may_overwrite)) {
      continue;
    }
    new_value.home = Home::kState;
    new_value.index = old_value.index;
    loops.groups[commit.group].operations.clear();
  }
}

}  // namespace pullback::internal
