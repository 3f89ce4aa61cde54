#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace pullback::internal {

using SetId = int64_t;  // 0 is the empty set.

// Sets of indices and their unions. A large set that gains a little, as a running sum does in each
// step, is not copied until it has doubled.
class IndexSets {
 public:
  SetId Single(int index);
  SetId Unite(std::vector<SetId> ids);
  // Ascending.
  std::vector<int> Indices(SetId id) { return Collect({id}); }

 private:
  // It has either its indices or its parts.
  struct Set {
    std::vector<int> indices;
    std::vector<SetId> parts;
    size_t least_size = indices.size();
    size_t work_to_collect = indices.size();
    int64_t last_visit = 0;
  };

  SetId Add(Set set);
  std::vector<int> Collect(std::vector<SetId> pending);

  std::vector<Set> sets_ = {{}};
  absl::flat_hash_map<std::vector<SetId>, SetId> unions_;
  int64_t visit_ = 0;
};

}  // namespace pullback::internal
