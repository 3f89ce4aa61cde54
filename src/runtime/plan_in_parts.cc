#include "runtime/plan_in_parts.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/address_space.h"
#include "base/error.h"
#include "base/round_up.h"
#include "cpu/machine.h"

namespace pullback::internal {
namespace {

using Piece = SplitProgram::Piece;

// A varying piece that passes on less, as it does for a few tokens, is likely to run once. Making
// machine code for it would take much longer than that saves.
constexpr int64_t kLeastPassedBytesToEmit = 64 * kKiB;

// Its groups without inputs of their own wait for the part before.
void AppendGroups(const PlanSummary& part, std::vector<GroupSummary>& groups) {
  const auto first = static_cast<int>(groups.size());
  const int first_stage = groups.empty() ? 0 : groups.back().stage + 1;
  for (GroupSummary group : part.groups) {
    group.stage += first_stage;
    for (int& read : group.reads) read += first;
    if (group.reads.empty() && first > 0) group.reads = {first - 1};
    groups.push_back(std::move(group));
  }
}

class PartsPlanner {
 public:
  PartsPlanner(const SplitProgram& split, const Target& target, const DimBindings& bindings,
               const Boundary& boundary, int threads, const Plan* earlier)
      : split_(split),
        target_(target),
        bindings_(bindings),
        boundary_(boundary),
        threads_(threads),
        plan_{.input_count = static_cast<int>(boundary.inputs.size()),
              .output_count = static_cast<int>(boundary.outputs.size()),
              .state_count = boundary.state_count},
        addresses_(split.passed.size()) {
    if (earlier == nullptr) return;
    for (const Part& part : earlier->parts) known_.try_emplace(part.key, part.plan);
  }

  Plan Run(Sharing sharing) && {
    plan_.parts.reserve(split_.pieces.size());
    for (size_t i = 0; i < split_.pieces.size(); ++i) {
      Part part = PartFor(i, sharing == Sharing::kAlike ? split_.pieces[i].first_alike : i);
      plan_.parts.push_back(part.plan->draws ? PartFor(i, i) : std::move(part));
    }
    PlacePassedArrays();
    for (size_t i = 0; i < split_.pieces.size(); ++i) {
      Connect(split_.pieces[i], plan_.parts[i]);
      if (sharing == Sharing::kNone) {
        AppendGroups(plan_.parts[i].plan->summary, plan_.summary.groups);
      }
    }
    plan_.summary.arena_bytes = SaturatingAdd(plan_.summary.arena_bytes, largest_arena_);
    return std::move(plan_);
  }

 private:
  const Boundary::Strides& StridesOf(const Residence& array) const {
    static const Boundary::Strides kDense;
    if (array.home == Home::kArena) return kDense;
    return (array.home == Home::kInput ? boundary_.inputs : boundary_.outputs)[array.index];
  }

  // The plan of the piece `model`, for the arrays of the piece `index`.
  Part PartFor(size_t index, size_t model) {
    const Piece& piece = split_.pieces[index];
    Part part = {.key = {static_cast<int64_t>(model)}};
    for (const std::string& name : piece.dims) {
      const auto bound = bindings_.find(name);
      part.key.push_back(bound == bindings_.end() ? -1 : bound->second);
    }
    for (const std::vector<Residence>* arrays : {&piece.inputs, &piece.outputs}) {
      for (const Residence& array : *arrays) {
        const Boundary::Strides& strides = StridesOf(array);
        part.key.push_back(static_cast<int64_t>(strides.has_value()));
        if (strides) part.key.insert(part.key.end(), strides->begin(), strides->end());
      }
    }
    std::shared_ptr<const Plan>& known = known_[part.key];
    if (known == nullptr) {
      known = std::make_shared<const Plan>(MakePlan(split_.pieces[model].source, TargetOf(piece),
                                                    bindings_, BoundaryOf(piece), threads_));
    }
    part.plan = known;
    return part;
  }

  Target TargetOf(const Piece& piece) const {
    Dim passed = 0;
    for (const Residence& array : piece.outputs) {
      if (array.home == Home::kArena) {
        passed = passed + split_.passed[array.index].bytes.Bind(bindings_);
      }
    }
    Target target = target_;
    target.emits &= !piece.varies || passed.size() >= kLeastPassedBytesToEmit;
    return target;
  }

  Boundary BoundaryOf(const Piece& piece) const {
    Boundary boundary = piece.signature.DenseBoundary();
    const auto strides_of = [&](const Residence& array) { return StridesOf(array); };
    std::ranges::transform(piece.inputs, boundary.inputs.begin(), strides_of);
    std::ranges::transform(piece.outputs, boundary.outputs.begin(), strides_of);
    return boundary;
  }

  // Planning the pieces has checked these sizes.
  void PlacePassedArrays() {
    std::vector<Lifetime> lifetimes;
    for (const auto& [bytes, writer, last_reader] : split_.passed) {
      lifetimes.push_back({writer, last_reader,
                           RoundUp(std::max<int64_t>(bytes.Bind(bindings_).size(), 1), kCacheLine),
                           &addresses_[lifetimes.size()]});
    }
    plan_.summary.arena_bytes = plan_.arena_bytes = PlaceInOneSpace(lifetimes);
  }

  Address AddressOf(const Residence& array) const {
    if (array.home == Home::kArena) return {kArenaSlot, addresses_[array.index]};
    return {(array.home == Home::kInput ? kFirstInputSlot : plan_.first_output_slot()) +
            array.index};
  }

  void Connect(const Piece& piece, Part& part) {
    const Plan& inner = *part.plan;
    part.arrays.reserve(inner.first_constant_slot() - kFirstInputSlot);
    for (const Residence& array : piece.inputs) part.arrays.push_back(AddressOf(array));
    for (const Residence& array : piece.outputs) part.arrays.push_back(AddressOf(array));
    for (const int state : piece.state) part.arrays.push_back({plan_.first_state_slot() + state});
    int64_t packed_bytes = 0;
    for (Packed packed : inner.packed) {
      part.arrays.push_back({plan_.first_constant_slot()});
      packed.state = piece.state[packed.state];
      packed_bytes += packed.bytes;
      plan_.packed.push_back(std::move(packed));
    }
    plan_.draws |= inner.draws;
    plan_.uses_threads |= inner.uses_threads;
    PlanSummary& summary = plan_.summary;
    summary.arena_bytes = SaturatingAdd(summary.arena_bytes, packed_bytes);
    summary.scratch_bytes = std::max(summary.scratch_bytes, inner.summary.scratch_bytes);
    summary.code_bytes += inner.summary.code_bytes;
    largest_arena_ = std::max(largest_arena_, inner.summary.arena_bytes - packed_bytes);
  }

  const SplitProgram& split_;
  const Target& target_;
  const DimBindings& bindings_;
  const Boundary& boundary_;
  int threads_;
  Plan plan_;
  std::vector<int64_t> addresses_;  // Of the arrays that are passed.
  absl::flat_hash_map<std::vector<int64_t>, std::shared_ptr<const Plan>> known_;
  int64_t largest_arena_ = 0;
};

}  // namespace

Plan PlanInParts(const SplitProgram& split, const Target& target, const DimBindings& bindings,
                 const Boundary& boundary, int threads, Sharing sharing, const Plan* earlier) {
  return PartsPlanner(split, target, bindings, boundary, threads, earlier).Run(sharing);
}

}  // namespace pullback::internal
