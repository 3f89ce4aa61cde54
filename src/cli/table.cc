#include "cli/table.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace pullback::cli {

void PrintTable(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      std::cout << absl::StrFormat("%-*s  ", widths[i], row[i]);
    }
    std::cout << row.back() << '\n';
  }
}

std::string CountsText(const std::map<std::string, int64_t>& counts) {
  return absl::StrJoin(counts, ", ", [](std::string* out, const auto& entry) {
    absl::StrAppend(out, entry.first, entry.second == 1 ? "" : absl::StrCat(" x", entry.second));
  });
}

std::string PrimitivesText(const GroupSummary& group) {
  std::map<std::string, int64_t> counts;
  for (const std::string& op : group.ops) ++counts[op];
  return CountsText(counts);
}

std::string BytesText(int64_t bytes) {
  const double kilobytes = static_cast<double>(bytes) / 1e3;
  return kilobytes < 1e3 ? absl::StrFormat("%.1f kB", kilobytes)
                         : absl::StrFormat("%.1f MB", kilobytes / 1e3);
}

std::string MemoryText(const PlanSummary& plan) {
  return BytesText(plan.arena_bytes) + " of arena, " + BytesText(plan.scratch_bytes) +
         " of scratch per thread";
}

}  // namespace pullback::cli
