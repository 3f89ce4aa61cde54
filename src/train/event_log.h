#pragma once

#include <fstream>

#include "pullback/train.h"

namespace pullback::internal {

// A new TensorBoard event file in a folder. Throws Error.
class EventLog {
 public:
  // TensorBoard forgets what earlier files say of `first_step` and after, which a resumed run
  // repeats.
  EventLog(const std::filesystem::path& folder, int64_t first_step);

  void Add(int64_t step, const std::string& prefix, const Scores& scores);
  void Flush();

 private:
  void WriteRecord(const std::string& event);

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace pullback::internal
