// Reverse mode needs the carries with which each iteration began, and a plan cannot know how many
// iterations there will be. So a tape of fixed size keeps the last few of them, the last few of
// every so many, and so on for a few levels. What lies between is computed again, at most once for
// each level that the loop has reached.
#include <algorithm>

#include "graph/control_flow.h"
#include "ops/array/update_rows.h"
#include "ops/control/lockstep.h"
#include "ops/control/motion.h"
#include "ops/control/rekey.h"
#include "ops/control/while.h"
#include "ops/hiding.h"
#include "pullback/ops/index.h"

namespace pullback::internal {
namespace {

// Counted with a lowest digit of kRun and higher ones of kBase, an iteration has the level of its
// trailing zeros, and its slot there is its next digit. The tape cannot take more slots for smaller
// carries, since a Vmap may multiply it.
class Slots {
 public:
  explicit Slots(std::optional<int64_t> bound) {
    // No loop that ends runs longer than the first. The second keeps the spans from overflowing.
    constexpr int64_t kUnbounded = int64_t{1} << 34;
    constexpr int64_t kMostIterations = int64_t{1} << 58;
    bound_ = std::min(bound.value_or(kUnbounded), kMostIterations);
    if (bound_ <= 2 * kRun) return;
    for (int64_t span = kRun; span < bound_; span *= kBase) spans_.push_back(span);
  }

  int64_t bound() const { return bound_; }
  bool hold_all() const { return spans_.empty(); }
  int64_t count() const {
    return hold_all() ? std::max<int64_t>(bound_, 1) : kRun + kBase * std::ssize(spans_);
  }

  Value Of(Value k) const {
    Value slot = hold_all() ? k : Rem(k, kRun);
    for (int64_t first = kRun; const int64_t span : spans_) {
      slot = Where(Rem(k, span) == 0, Rem(k / span, kBase) + first, slot);
      first += kBase;
    }
    return slot;
  }
  // The first of the iterations up to k that are all on the tape when k is.
  static Value StartOfRun(Value k) { return k - Rem(k, kRun); }
  // The last iteration before the start of a run that is on the tape with it, or else 0.
  Value KeptBefore(Value start) const {
    Value kept = start;
    for (const int64_t span : spans_) kept = Where(Rem(start, span) == 0, start - span, kept);
    return Maximum(kept, 0);
  }

 private:
  static constexpr int64_t kRun = 64;
  static constexpr int64_t kBase = 16;

  int64_t bound_;
  std::vector<int64_t> spans_;  // Between the iterations of each level above the lowest.
};

class Reversal {
 public:
  Reversal(const Call& call, const std::vector<bool>& wanted)
      : call_(call),
        loop_(call.attributes),
        slots_(loop_.max_iterations),
        first_(Part(call.operands, 0, call.results.size())),
        captures_(Joined({}, call.operands.subspan(first_.size()))),
        moving_(MovingInLoop(*loop_.body, first_.size(), MovingAmong(call, call.operands))),
        moving_carries_(0, first_.size(),
                        [&](size_t i) { return moving_[i] && IsFloat(call[i].dtype()); }),
        wanted_captures_(first_.size(), call.size(), [&](size_t i) { return wanted[i]; }),
        outer_key_(call.builder.Add("RandomKey", {})),
        keyed_body_(WithKeyArgument(call.builder, *loop_.body)) {}

  Values Run(const Values& cotangents) {
    Values results(call_.size());
    const Values sums = Joined(moving_carries_.FromOrNothing(cotangents, call_.results),
                               wanted_captures_.FromOrNothing(results, call_.operands));
    back_ = Trace(call_.builder, TypesOf(Joined(Joined(first_, sums), {&outer_key_, 1})),
                  [&](const Values& arguments) { return PullBackOneStep(arguments); });
    ChooseTaped();
    const Values recorded = Record();
    own_count_ = recorded[1];
    const Values start = Joined({recorded[0]}, sums);
    const Values tapes = Joined({}, std::span(recorded).subspan(2));
    const Values last = slots_.hold_all() ? Unwind(start, tapes, Int(0)) : UnwindAll(start, tapes);
    std::span<const Value> rest = std::span(last).subspan(1);
    moving_carries_.Into(results, rest);
    wanted_captures_.Into(results, rest);
    return results;
  }

 private:
  Value Int(int64_t value) const { return Resolve(call_.builder, value, kInt64); }
  Value KeyAt(Value k) const { return KeyOfIteration(outer_key_, k); }

  // The arguments are the carries, the cotangents of the next carries with the sums of those of the
  // captures, and the key.
  Values PullBackOneStep(const Values& arguments) const {
    Values seeds(first_.size());
    Values sums(call_.size());
    std::span<const Value> rest = std::span(arguments).subspan(first_.size());
    moving_carries_.Into(seeds, rest);
    wanted_captures_.Into(sums, rest);
    Moving moving = moving_;
    moving.push_back(false);
    const Inlined body(call_.builder, *keyed_body_,
                       Joined(Joined(Part(arguments, 0, first_.size()), captures_), rest), moving);
    Values pulled = call_.differentiator->pull_back(body.results, body.sources, seeds);
    for (size_t i = first_.size(); i < sums.size(); ++i) pulled[i] = AddTerms(sums[i], pulled[i]);
    return Joined(moving_carries_.FromOrNothing(pulled, body.copies),
                  wanted_captures_.From(pulled));
  }

  // Only the carries that a step back reads, and those from which they are computed.
  void ChooseTaped() {
    std::vector<bool> taped = FindLive(back_.function->nodes, back_.function->results);
    taped.resize(first_.size());
    CloseOverCarries(*loop_.body, first_.size(), taped);
    taped_ = Selection(0, first_.size(), [&](size_t i) { return taped[i]; });
  }

  // All the carries, of which only the taped ones count.
  Values Completed(std::span<const Value> taped) const {
    Values carries = first_;
    taped_.Into(carries, taped);
    return carries;
  }

  Values Read(Values tapes, Value k) const {
    const Value slot = slots_.Of(k);
    for (Value& tape : tapes) tape = Gather(tape, slot);
    return tapes;
  }

  Values Written(Values tapes, Value k, const Values& taped) const {
    const Value slot = slots_.Of(k);
    for (size_t i = 0; i < tapes.size(); ++i) {
      tapes[i] = DynamicUpdateSlice(tapes[i], Unsqueeze(taped[i], 0), 0, slot);
    }
    return tapes;
  }

  // Runs the loop. Gives the number of iterations, how many were this example's own, and the tapes.
  Values Record() const {
    Values carries = Joined(first_, Values{Int(0), Int(0)});
    for (const Value carry : taped_.From(first_)) {
      const Type type = {carry.dtype(), Joined({slots_.count()}, carry.shape())};
      carries.push_back(Unwritten(call_.builder, type));
    }
    const size_t count = first_.size();
    const auto goes_on = [&](const Values& now) {
      return GoesOn(loop_, Joined(Part(now, 0, count), captures_), now[count] == now[count + 1]);
    };
    const Body step = [&](const Values& now) {
      const Lockstep lockstep = goes_on(now);
      const Values x = Part(now, 0, count);
      const Values next = lockstep.Step(
          x, [&] { return Replay(call_.builder, *loop_.body, Joined(x, captures_)); });
      const Values counts = {now[count] + 1, now[count + 1] + Cast(lockstep.own, kInt64)};
      return Joined(Joined(next, counts), Written(Joined({}, std::span(now).subspan(count + 2)),
                                                  now[count], taped_.From(x)));
    };
    const Values last = AddWhile(
        call_.builder, carries, [&](const Values& now) { return Values{goes_on(now).any}; }, step,
        slots_.bound());
    return Joined({}, std::span(last).subspan(count));
  }

  // `state` is the number of iterations that are left to go back through, and then the cotangents.
  Values Unwind(const Values& state, const Values& tapes, Value until) const {
    const Body step = [&](const Values& now) {
      const Value k = now[0] - 1;
      const Values sums = Joined({}, std::span(now).subspan(1));
      const Values arguments = Joined(Joined(Completed(Read(tapes, k)), sums), Values{KeyAt(k)});
      return Joined({k}, Lockstep(k < own_count_).Step(sums, [&] {
        return Replay(call_.builder, *back_.function, Joined(arguments, back_.captures));
      }));
    };
    return AddWhile(
        call_.builder, state, [&](const Values& now) { return Values{now[0] > until}; }, step);
  }

  // The tapes with all that the iterations before `end` need next.
  Values Refilled(const Values& tapes, Value end) const {
    if (tapes.empty()) return tapes;
    const Value from = slots_.KeptBefore(end);
    const Body step = [&](const Values& now) {
      const Values x = Part(now, 1, tapes.size());
      const Values next = Lockstep(now[0] < own_count_).Step(x, [&] {
        const Values arguments = Joined(Joined(Completed(x), captures_), Values{KeyAt(now[0])});
        return taped_.From(Replay(call_.builder, *keyed_body_, arguments));
      });
      const Value k = now[0] + 1;
      return Joined(Joined({k}, next), Written(Part(now, 1 + x.size(), x.size()), k, next));
    };
    const Values last = AddWhile(
        call_.builder, Joined(Joined({from}, Read(tapes, from)), tapes),
        [&](const Values& now) { return Values{now[0] < end - 1}; }, step);
    return Part(last, 1 + tapes.size(), tapes.size());
  }

  Values UnwindAll(const Values& state, const Values& first_tapes) const {
    const Body run = [&](const Values& now) {
      const Values tapes = Part(now, state.size(), first_tapes.size());
      const Values next = Unwind(Part(now, 0, state.size()), tapes, Slots::StartOfRun(now[0] - 1));
      return Joined(next, Refilled(tapes, next[0]));
    };
    return AddWhile(
        call_.builder, Joined(state, first_tapes),
        [](const Values& now) { return Values{now[0] > 0}; }, run);
  }

  const Call& call_;
  WhileForm loop_;
  Slots slots_;
  Values first_;
  Values captures_;
  Moving moving_;
  Selection moving_carries_;
  Selection wanted_captures_;
  Value outer_key_;
  FunctionPtr keyed_body_;
  Closure back_;
  Selection taped_ = Selection::Floats({});
  Value own_count_;
};

}  // namespace

Values WhileVjp(const Call& call, const Values& cotangents, const std::vector<bool>& wanted) {
  return Reversal(call, wanted).Run(cotangents);
}

}  // namespace pullback::internal
