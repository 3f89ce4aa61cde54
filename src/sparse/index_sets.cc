#include "sparse/index_sets.h"

#include <algorithm>
#include <utility>

namespace pullback::internal {
namespace {

template <typename T>
void SortWithoutRepeats(std::vector<T>& list) {
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

}  // namespace

SetId IndexSets::Single(int index) { return Add({.indices = {index}}); }

SetId IndexSets::Unite(std::vector<SetId> ids) {
  constexpr size_t kShort = 32;
  std::erase(ids, 0);
  SortWithoutRepeats(ids);
  if (ids.size() <= 1) return ids.empty() ? 0 : ids[0];
  const auto [known, is_new] = unions_.try_emplace(ids);
  if (!is_new) return known->second;
  const SetId largest = std::ranges::max(ids, {}, [&](SetId id) { return sets_[id].least_size; });
  const size_t least_size = sets_[largest].least_size;
  size_t work = 1;
  for (const SetId id : ids) work += sets_[id].work_to_collect;
  if (least_size > kShort && work < 2 * least_size) {
    return known->second = Add({.parts = ids, .least_size = least_size, .work_to_collect = work});
  }
  std::vector<int> all = Collect(ids);
  const bool is_same = all.size() == sets_[largest].indices.size();
  return known->second = is_same ? largest : Add({.indices = std::move(all)});
}

SetId IndexSets::Add(Set set) {
  sets_.push_back(std::move(set));
  return std::ssize(sets_) - 1;
}

std::vector<int> IndexSets::Collect(std::vector<SetId> pending) {
  ++visit_;
  std::vector<int> all;
  while (!pending.empty()) {
    Set& set = sets_[pending.back()];
    pending.pop_back();
    if (std::exchange(set.last_visit, visit_) == visit_) continue;
    all.insert(all.end(), set.indices.begin(), set.indices.end());
    pending.insert(pending.end(), set.parts.begin(), set.parts.end());
  }
  SortWithoutRepeats(all);
  return all;
}

}  // namespace pullback::internal
