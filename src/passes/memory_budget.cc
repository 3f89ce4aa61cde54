// Memory peaks where a backward pass begins, since it keeps what the forward pass computed. The
// nodes before that peak are cut into segments, where little passes from one to the next. The later
// nodes then compute the values of the first segments again, once they have come to need them.
#include "passes/memory_budget.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "base/visit_dtype.h"
#include "graph/function.h"
#include "ops/rules.h"

namespace pullback::internal {
namespace {

// A value this much smaller than a segment's is kept, and spares computing what it came from.
constexpr int64_t kSegmentOverSmallValue = 256;

// The memory of a function whose nodes run in their order.
class Lifetimes {
 public:
  explicit Lifetimes(const Function& function)
      : count_(static_cast<int>(function.nodes.size())),
        owner_(count_),
        bytes_(count_),
        varies_(count_) {
    for (int n = 0; n < count_; ++n) {
      const Node& node = function.nodes[n];
      const Primitive primitive = node.op->primitive;
      owner_[n] = IsView(primitive) ? owner_[node.operands[0].node] : n;
      varies_[n] = IsLeaf(primitive) ? primitive == Primitive::kInput : !IsView(primitive);
      if (IsView(primitive)) varies_[n] = varies_[owner_[n]];
      if (IsLeaf(primitive) || IsView(primitive)) continue;
      for (const Type& type : node.types) bytes_[n] += type.Bytes().size();
    }
    last_use_ = LastUsesBefore(function, count_);
    for (const ValueId id : function.results) last_use_[owner_[id.node]] = count_;
    const std::vector<int64_t> live = LiveBytes(last_use_);
    peak_ = static_cast<int>(std::ranges::max_element(live) - live.begin());
    peak_bytes_ = live[peak_];
    last_early_use_ = LastUsesBefore(function, peak_);
    passing_ = LiveBytes(last_early_use_);
  }

  int peak() const { return peak_; }
  int64_t peak_bytes() const { return peak_bytes_; }
  // The node whose memory holds this one's results.
  int owner(int n) const { return owner_[n]; }
  int64_t bytes(int n) const { return bytes_[n]; }
  // False for the state, constants and their views, which take no memory of the plan's.
  bool varies(int n) const { return varies_[n]; }
  int last_use(int n) const { return last_use_[n]; }
  int last_early_use(int n) const { return last_early_use_[n]; }
  // What a node before the peak keeps beyond it.
  int64_t kept_bytes(int n) const { return last_use_[n] >= peak_ ? bytes_[n] : 0; }
  // What the nodes before this one hand to those between it and the peak.
  int64_t passing_bytes(int n) const { return passing_[n]; }

 private:
  std::vector<int> LastUsesBefore(const Function& function, int end) const {
    std::vector<int> last(count_);
    std::iota(last.begin(), last.end(), 0);
    for (int n = 0; n < end; ++n) {
      for (const ValueId id : function.nodes[n].operands) last[owner_[id.node]] = n;
    }
    return last;
  }

  // As each node begins.
  std::vector<int64_t> LiveBytes(const std::vector<int>& last_uses) const {
    std::vector<int64_t> live(count_ + 2);
    for (int n = 0; n < count_; ++n) {
      live[n + 1] += bytes_[n];
      live[last_uses[n] + 1] -= bytes_[n];
    }
    std::partial_sum(live.begin(), live.end(), live.begin());
    return live;
  }

  int count_;
  std::vector<int> owner_;
  std::vector<int64_t> bytes_;
  std::vector<bool> varies_;
  std::vector<int> last_use_;
  std::vector<int> last_early_use_;
  std::vector<int64_t> passing_;
  int peak_ = 0;
  int64_t peak_bytes_ = 0;
};

// With k arrays kept, √k segments of √k arrays need the least.
int64_t BytesPerSegment(const Lifetimes& lifetimes) {
  double total = 0;
  double squares = 0;
  for (int n = 0; n < lifetimes.peak(); ++n) {
    const auto bytes = static_cast<double>(lifetimes.kept_bytes(n));
    total += bytes;
    squares += bytes * std::sqrt(bytes);
  }
  // The root of the usual array's size, in a mean that one large array does not take over.
  return total == 0 ? 0 : static_cast<int64_t>(std::sqrt(total) * squares / total / 2);
}

// Where the segment from `first` on ends: at the narrowest place near its proper size.
int EndOfSegment(const Lifetimes& lifetimes, int first, int64_t size) {
  int best = lifetimes.peak();
  int64_t kept = 0;
  for (int n = first; n < lifetimes.peak(); ++n) {
    if (2 * kept > 3 * size && best != lifetimes.peak()) break;
    if (2 * kept > size &&
        (best == lifetimes.peak() || lifetimes.passing_bytes(n) < lifetimes.passing_bytes(best))) {
      best = n;
    }
    kept += lifetimes.kept_bytes(n);
  }
  return best;
}

constexpr int kKept = -1;

bool MayRepeat(const Node& node) {
  return !node.operands.empty() && !HoldsWithin(node, [](const Node& n) {
    return n.op->Has(Trait::kPrints) || n.op->Has(Trait::kSends);
  });
}

// For each node its segment, if the later nodes compute it again.
std::vector<int> ChooseDropped(const Function& function, const Lifetimes& lifetimes,
                               int64_t excess) {
  std::vector<int> segments(function.nodes.size(), kKept);
  const int64_t size = BytesPerSegment(lifetimes);
  // The last segment would be needed again at once.
  for (int first = 0, end = 0; excess > 0; first = end) {
    end = EndOfSegment(lifetimes, first, size);
    if (end == lifetimes.peak()) break;
    for (int n = first; n < end; ++n) {
      const Node& node = function.nodes[n];
      const bool from_state = std::ranges::none_of(
          node.operands, [&](ValueId id) { return lifetimes.varies(id.node); });
      if (lifetimes.owner(n) != n) {
        segments[n] = segments[lifetimes.owner(n)];
      } else if (lifetimes.last_early_use(n) < end && !from_state && MayRepeat(node) &&
                 lifetimes.last_use(n) < std::ssize(segments) &&
                 lifetimes.bytes(n) > size / kSegmentOverSmallValue) {
        segments[n] = first;
        excess -= lifetimes.kept_bytes(n);
      }
    }
  }
  return segments;
}

class Recomputer {
 public:
  Recomputer(const Function& function, const Lifetimes& lifetimes, std::vector<int> segments,
             const OpsPtr& ops)
      : function_(function),
        lifetimes_(lifetimes),
        segments_(std::move(segments)),
        builder_(State(), ops),
        again_(function.nodes.size()),
        waited_until_(lifetimes.peak()) {
    builder_.context.inline_composites = true;
  }

  Function Run() && {
    for (const Node& node : function_.nodes) {
      const bool late = std::ssize(first_) >= lifetimes_.peak();
      Values operands;
      for (const ValueId id : node.operands) {
        const bool dropped = late && segments_[id.node] != kKept;
        if (dropped) ComputeAgain(id.node);
        operands.push_back((dropped ? again_ : first_)[id.node][id.result]);
      }
      first_.push_back(Add(node, operands));
    }
    Values results;
    for (const ValueId id : function_.results) results.push_back(first_[id.node][id.result]);
    return TakeFunction(builder_, function_.argument_count, results);
  }

 private:
  Values Add(const Node& node, const Values& operands) {
    builder_.context.origin = node.origin;
    return builder_.Add(*node.op, operands, node.attributes);
  }

  void ComputeAgain(int wanted) {
    if (!again_[wanted].empty()) return;
    if (std::exchange(latest_segment_, segments_[wanted]) != segments_[wanted]) WaitForLateNodes();
    for (std::vector<int> stack = {wanted}; !stack.empty();) {
      const Node& node = function_.nodes[stack.back()];
      const auto* missing = std::ranges::find_if(node.operands, [&](ValueId id) {
        return segments_[id.node] != kKept && again_[id.node].empty();
      });
      if (missing != node.operands.end()) {
        stack.push_back(missing->node);
      } else {
        again_[stack.back()] = Add(node, DelayedOperands(node));
        stack.pop_back();
      }
    }
  }

  // One operand must come late, or the scheduler would put the node beside its first instance.
  Values DelayedOperands(const Node& node) {
    Values operands;
    Value* smallest = nullptr;
    operands.reserve(node.operands.size());
    bool delayed = !gate_.ok();
    for (const ValueId id : node.operands) {
      const bool dropped = segments_[id.node] != kKept;
      Value& x = operands.emplace_back((dropped ? again_ : first_)[id.node][id.result]);
      delayed |= dropped;
      if (lifetimes_.varies(id.node) && IsArithmetic(x.dtype()) &&
          (smallest == nullptr || SizeOf(x) < SizeOf(*smallest))) {
        smallest = &x;
      }
    }
    if (delayed || smallest == nullptr) return operands;
    Value& waiting = waiting_[smallest->id()];
    if (!waiting.ok()) waiting = builder_.Add("After", {*smallest, gate_});
    *smallest = waiting;
    return operands;
  }

  // Whatever the late nodes have left to do, such as a weight's gradient, holds values that they
  // computed again. So the next segment waits for all of it.
  void WaitForLateNodes() {
    const int now = static_cast<int>(first_.size());
    builder_.context.origin = function_.nodes[now].origin;
    for (int n = std::exchange(waited_until_, now); n < now; ++n) {
      const Value x = first_[n][0];
      if (lifetimes_.bytes(n) == 0 || lifetimes_.last_use(n) < now || !IsFloat(x.dtype())) continue;
      gate_ = builder_.Add("After", {gate_.ok() ? gate_ : ScalarLike(x, 0), x});
    }
    waiting_.clear();
  }

  static int64_t SizeOf(Value x) { return ElementCount(x.shape()).size(); }

  const Function& function_;
  const Lifetimes& lifetimes_;
  std::vector<int> segments_;
  Builder builder_;
  std::vector<Values> first_;  // The results of each node so far.
  std::vector<Values> again_;
  Value gate_;  // A scalar that waits for the late nodes before `waited_until_`.
  int waited_until_;
  int latest_segment_ = kKept;
  absl::flat_hash_map<ValueId, Value> waiting_;
};

std::string InMegabytes(int64_t bytes) {
  return absl::StrFormat("%.4g MB", static_cast<double>(bytes) / 1e6);
}

}  // namespace

void PlanWithinBudget(Function function, const Source& source, Planner plan) {
  if (!source.memory_budget) {
    plan(std::move(function));
    return;
  }
  const int64_t budget = *source.memory_budget;
  int64_t bytes = plan(function);
  if (bytes <= budget) return;
  const Lifetimes lifetimes(function);
  int64_t least = bytes;
  // A plan keeps more or less than the nodes' order suggests, so the excess is found by trial.
  std::vector<int> tried(function.nodes.size(), kKept);
  for (int64_t excess = 0; bytes > budget;) {
    Require(excess < lifetimes.peak_bytes(), "the memory budget is ", InMegabytes(budget),
            ", but even with values computed again the run's arrays take ", InMegabytes(least));
    excess = std::max(excess + bytes - budget, excess + excess / 4) + lifetimes.peak_bytes() / 32;
    std::vector<int> segments = ChooseDropped(function, lifetimes, excess);
    if (segments == tried) continue;
    tried = segments;
    bytes = plan(Recomputer(function, lifetimes, std::move(segments), source.ops).Run());
    least = std::min(least, bytes);
  }
}

}  // namespace pullback::internal
