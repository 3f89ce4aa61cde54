#include "io/op_lookup.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "base/error.h"

namespace pullback::internal {
namespace {

std::string Folded(std::string name) {
  std::erase(name, '_');
  return absl::AsciiStrToLower(name);
}

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      diagonal = std::exchange(
          row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)}));
    }
  }
  return row.back();
}

}  // namespace

OpLookup::OpLookup(const OpRegistry& ops) {
  for (const OpDef* op : ops.All()) by_spelling_.emplace(Folded(op->name), op);
  for (const OpDef* op : ops.All()) by_spelling_[op->name] = op;
}

const OpDef& OpLookup::At(const std::string& name) const {
  const std::string folded = Folded(name);
  for (const std::string& spelling : {name, folded}) {
    if (const auto found = by_spelling_.find(spelling); found != by_spelling_.end()) {
      return *found->second;
    }
  }
  constexpr size_t kLongestName = 64;
  const auto distance = [&](const auto& entry) {
    return EditDistance(folded.substr(0, kLongestName), entry.first);
  };
  const auto nearest = std::ranges::min_element(by_spelling_, {}, distance);
  const bool close = nearest != by_spelling_.end() &&
                     distance(*nearest) <= 1 + std::min(folded.size(), kLongestName) / 4;
  Fail("unknown op \"", name, "\"",
       close ? Text("; did you mean ", nearest->second->name, "?") : "");
}

}  // namespace pullback::internal
