#include "cuda/fuse.h"

#include <map>

#include "cuda/inline.h"
#include "cuda/kernel_code.h"

namespace pullback::internal::cuda {
namespace {

using Kind = Array::Kind;

// Whether each position of the domain reads the element of its own row.
bool IsSpreadAlongRows(const Arrays& arrays, const View& view, const Domain& domain) {
  const IndexMap given = MergeAxes(view.maps[0]);
  const IndexMap spread =
      MergeAxes({0, {domain.outer, domain.length, domain.inner}, {domain.inner, 0, 1}});
  return view.maps.size() == 1 && domain.parts == 1 && arrays[view.array].size() == domain.rows() &&
         given.shape == spread.shape && given.strides == spread.strides;
}

Domain DomainOf(const Array& array) {
  if (array.kind != Kind::kReduce) return {array.size()};
  return {array.shape[0], array.operands[0].shape()[1], array.shape[2], array.shape[1]};
}

class Fusion {
 public:
  Fusion(Arrays& arrays, bool fuse) : arrays_(arrays), fuse_(fuse) {}

  std::vector<Group> Run() && {
    ChooseInlined(arrays_, fuse_);
    int last_stage = 0;
    for (int i = 0; i < std::ssize(arrays_); ++i) {
      if (arrays_[i].inlined || arrays_[i].is_commit()) continue;
      Place(i);
      last_stage = std::max(last_stage, arrays_[i].stage);
    }
    for (int i = 0; i < std::ssize(arrays_); ++i) {
      if (arrays_[i].is_commit()) JoinAny(i, last_stage + 1);
    }
    ChooseStored();
    return std::move(groups_);
  }

 private:
  void Place(int index) {
    Array& array = arrays_[index];
    int stage = 0;
    ForEachRead(arrays_, array, [&](const View& view, bool) {
      stage = std::max(stage, arrays_[view.array].stage);
    });
    int group = -1;
    bool local = fuse_;
    ForEachRead(arrays_, array, [&](const View& view, bool in_step) {
      const Array& source = arrays_[view.array];
      if (source.group < 0 || source.stage < stage) return;
      local &= in_step && (group < 0 || group == source.group) &&
               (IsWhole(arrays_, view) ||
                IsSpreadAlongRows(arrays_, view, groups_[source.group].domain));
      group = source.group;
    });
    if (array.is_generated() && group >= 0 && local && Fits(index, groups_[group])) {
      return Join(index, group);
    }
    array.stage = group < 0 ? stage : stage + 1;
    if (array.is_generated()) JoinAny(index, array.stage);
  }

  bool Fits(int index, const Group& group) const {
    const Domain own = DomainOf(arrays_[index]);
    if (group.weight + arrays_[index].weight() > kMostPointers) return false;
    if (own.length == 1) {
      return own.size() == group.domain.size() || own.size() == group.domain.rows();
    }
    return own == group.domain || Domain{own.size()} == group.domain;
  }

  void JoinAny(int index, int stage) {
    const int64_t size = DomainOf(arrays_[index]).size();
    std::vector<int>& peers = by_stage_and_size_[{stage, size}];
    const auto found = std::find_if(peers.rbegin(), peers.rend(), [&](int group) {
      return fuse_ && Fits(index, groups_[group]);
    });
    if (found != peers.rend()) return Join(index, *found);
    peers.push_back(static_cast<int>(groups_.size()));
    groups_.push_back({stage, {size}});
    Join(index, peers.back());
  }

  void Join(int index, int group_index) {
    Array& array = arrays_[index];
    Group& group = groups_[group_index];
    if (array.kind == Kind::kReduce) group.domain = DomainOf(array);
    group.members.push_back(index);
    group.weight += array.weight();
    array.group = group_index;
    array.stage = group.stage;
    ForEachRead(arrays_, array, [&](const View& view, bool) {
      const Array& source = arrays_[view.array];
      if (source.group != group_index) return;
      array.phase = std::max(array.phase, source.phase + (source.kind == Kind::kReduce ? 1 : 0));
    });
  }

  // A thread keeps a row's values in registers, but those of a position only within one phase.
  void ChooseStored() {
    for (Array& array : arrays_) {
      if (array.inlined) continue;
      array.stored = !array.is_generated() || array.home != Home::kArena;
      ForEachRead(arrays_, array, [&](const View& view, bool) {
        Array& source = arrays_[view.array];
        source.stored |=
            source.group < 0 || source.group != array.group ||
            (source.phase != array.phase && source.size() == groups_[source.group].domain.size());
      });
    }
  }

  Arrays& arrays_;
  bool fuse_;
  std::vector<Group> groups_;
  std::map<std::pair<int, int64_t>, std::vector<int>> by_stage_and_size_;
};

}  // namespace

void ForEachRead(const Arrays& arrays, const Array& array,
                 absl::FunctionRef<void(const View&, bool)> visit) {
  for (const Read& read : array.reads) {
    if (!arrays[read.view->array].inlined) visit(*read.view, read.in_step);
  }
}

std::vector<Group> Fuse(Arrays& arrays, bool fuse) { return Fusion(arrays, fuse).Run(); }

}  // namespace pullback::internal::cuda
