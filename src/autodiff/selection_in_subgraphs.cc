// Masks enter a loop or a branch as they are. What leaves a subgraph, or goes on to the next step,
// has its masks applied, and takes them along as one array of bools unless it is always whole.
#include <algorithm>

#include "autodiff/selection.h"
#include "graph/control_flow.h"
#include "ops/control/subgraphs.h"

namespace pullback::internal {
namespace {

// The values at one end of a subgraph, and the masks that they need there. It learns those from
// all that are sent across.
class Crossing {
 public:
  explicit Crossing(size_t count) : places_(count) {}

  struct Sent {
    Values values;
    Values masks;
  };

  Sent Send(std::span<const Masked> arrays) {
    Sent sent;
    for (size_t i = 0; i < places_.size(); ++i) {
      Masked term = arrays[i].AsTerm();
      const std::optional<Mask> mask = term.ExtractLasting(AnyMask);
      Place& place = places_[i];
      const Place before = place;
      place.Learn(arrays[i].kind, term, mask);
      changed_ |= place.Form() != before.Form();
      sent.values.push_back(term.value);
      if (!place.IsMasked()) continue;
      const Value selected =
          mask ? mask->Condition()
               : Resolve(*term.value.builder(), term.kind == Masked::kSome, kBool);
      sent.masks.push_back(BroadcastIfNeeded(selected, place.shape));
    }
    return sent;
  }

  // The values and the masks may have gained a first axis.
  MaskedValues Receive(std::span<const Value> values, std::span<const Value> masks) const {
    MaskedValues arrays;
    for (size_t next = 0, i = 0; const Place& place : places_) {
      Masked& array = arrays.emplace_back(values[i++], place.Kind());
      if (!place.IsMasked()) continue;
      array.Add(Mask::Of(masks[next++], array.value.rank(), place.hiding, Behind::kZero));
    }
    return arrays;
  }

  // Whether sending has changed what is received, since this was last asked.
  bool TakeChange() { return std::exchange(changed_, false); }

 private:
  struct Place {
    void Learn(Masked::Kind kind, const Masked& term, const std::optional<Mask>& mask) {
      derivative |= kind != Masked::kPrimal;
      shape.resize(term.value.rank(), 1);
      (term.kind == Masked::kNothing ? nothing : mask ? part : whole) = true;
      if (!mask) return;
      hiding = std::max(hiding, mask->hiding);
      for (int64_t axis = 0; axis < term.value.rank(); ++axis) {
        if (mask->VariesAlong(axis)) shape[axis] = term.value.dim(axis);
      }
    }
    Masked::Kind Kind() const {
      if (!derivative) return Masked::kPrimal;
      return part || whole ? Masked::kSome : Masked::kNothing;
    }
    bool IsMasked() const { return derivative && (part || (nothing && whole)); }
    std::tuple<Masked::Kind, bool, Hiding, Shape> Form() const {
      return {Kind(), IsMasked(), hiding, shape};
    }

    bool derivative = false;
    // What has been sent.
    bool nothing = false;
    bool part = false;
    bool whole = false;
    Hiding hiding = Hiding::kChoice;
    Shape shape;
  };

  std::vector<Place> places_;
  bool changed_ = false;
};

// A mask that hides all the derivatives at once can wait outside.
std::vector<Mask> TakeUniform(MaskedValues& operands) {
  std::vector<Mask> masks = TakeShared(operands, [](const Mask& m) { return m.IsUniform(); });
  for (Mask& mask : masks) mask.behind = Behind::kAnything;
  return masks;
}

MaskedValues WithMasks(MaskedValues results, const std::vector<Mask>& masks) {
  for (Masked& result : results) {
    for (const Mask& mask : masks) {
      if (result.kind == Masked::kSome) result.Add(mask);
    }
  }
  return results;
}

// A Scan's sequences, and after them those of their masks that differ from row to row.
class Sequences {
 public:
  explicit Sequences(std::span<const Masked> arrays) : arrays_(arrays) {
    for (const Masked& array : arrays) values_.push_back(array.value);
    for (const Masked& array : arrays) {
      for (const Mask& mask : array.masks) {
        if (mask.VariesAlong(0)) values_.push_back(mask.bools);
      }
    }
  }

  const Values& values() const { return values_; }

  MaskedValues Rows(std::span<const Value> rows) const {
    MaskedValues result(arrays_.begin(), arrays_.end());
    for (size_t i = 0, next = result.size(); Masked & row : result) {
      const Shape one_row = Replaced(row.value.shape(), 0, {1});
      row.value = rows[i++];
      for (Mask& mask : row.masks) {
        mask = mask.VariesAlong(0) ? mask.MovedTo(rows[next++])
                                   : mask.Reshaped(one_row, row.value.shape());
      }
    }
    return result;
  }

 private:
  std::span<const Masked> arrays_;
  Values values_;
};

void Append(MaskedValues& to, std::span<const Masked> more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

// The body is traced until what the carries need has settled.
MaskedValues ThroughScan(const MaskedCall& call) {
  const ScanForm scan(call.node.attributes);
  MaskedValues operands = call.operands;
  const std::vector<Mask> outside = TakeUniform(operands);
  const auto stepped = std::span(operands).subspan(scan.carries, scan.sequences);
  const Sequences sequences(stepped);
  const size_t output_count = scan.body->results.size() - scan.carries;
  Crossing carries(scan.carries);
  while (true) {
    const Crossing::Sent first = carries.Send(operands);
    carries.TakeChange();
    const Values carried = Joined(first.values, first.masks);
    Crossing outputs(output_count);
    MaskedValues next;
    const Closure body =
        Trace(call.builder, StepTypes(carried, sequences.values()), [&](const Values& given) {
          MaskedValues arguments = carries.Receive(given, std::span(given).subspan(scan.carries));
          Append(arguments, sequences.Rows(std::span(given).subspan(carried.size())));
          Append(arguments, std::span(operands).subspan(scan.carries + scan.sequences));
          next = ReplayMasked(call.builder, call.mode, *scan.body, arguments);
          const Crossing::Sent kept = carries.Send(next);
          const Crossing::Sent stacked = outputs.Send(std::span(next).subspan(scan.carries));
          // As every Scan does, it stacks all its carries for a later reverse pass.
          return Joined(
              Joined(Joined(Joined(kept.values, kept.masks), stacked.values), stacked.masks),
              std::span(given).subspan(scan.carries, first.masks.size()));
        });
    if (carries.TakeChange()) continue;

    const Values all =
        call.builder.Add(*call.node.op, Joined(Joined(carried, sequences.values()), body.captures),
                         call.node.attributes.With("body", body.function)
                             .With("carries", std::ssize(carried))
                             .With("sequences", std::ssize(sequences.values())));
    MaskedValues results = carries.Receive(all, std::span(all).subspan(scan.carries));
    // A carry that each step leaves whole ends so, and its mask may not be needed at all.
    for (size_t i = 0; i < scan.carries; ++i) {
      if (next[i].kind == Masked::kSome && next[i].masks.empty()) results[i].masks.clear();
    }
    const auto stacked = std::span(all).subspan(carried.size());
    Append(results, outputs.Receive(stacked, stacked.subspan(output_count)));
    return WithMasks(std::move(results), outside);
  }
}

MaskedValues ThroughWhile(const MaskedCall& call) {
  const WhileForm loop(call.node.attributes);
  MaskedValues operands = call.operands;
  const std::vector<Mask> outside = TakeUniform(operands);
  const size_t count = call.node.types.size();
  Crossing carries(count);
  const auto replay = [&](const Function& function, const Values& given) {
    MaskedValues arguments = carries.Receive(given, std::span(given).subspan(count));
    Append(arguments, std::span(operands).subspan(count));
    return ReplayMasked(call.builder, call.mode, function, arguments);
  };
  while (true) {
    const Crossing::Sent first = carries.Send(operands);
    carries.TakeChange();
    const Values carried = Joined(first.values, first.masks);
    const Closure condition = Trace(call.builder, TypesOf(carried), [&](const Values& given) {
      return Values{replay(*loop.condition, given)[0].value};
    });
    const Closure body = Trace(call.builder, TypesOf(carried), [&](const Values& given) {
      const Crossing::Sent next = carries.Send(replay(*loop.body, given));
      return Joined(next.values, next.masks);
    });
    if (carries.TakeChange()) continue;

    const Closures both = ShareCaptures(call.builder, {condition, body});
    const Values all = call.builder.Add(
        *call.node.op, Joined(carried, both.captures),
        call.node.attributes.With("condition", both.functions[0]).With("body", both.functions[1]));
    return WithMasks(carries.Receive(all, std::span(all).subspan(count)), outside);
  }
}

MaskedValues ThroughCond(const MaskedCall& call) {
  MaskedValues arguments(call.operands.begin() + 1, call.operands.end());
  const std::vector<Mask> outside = TakeUniform(arguments);
  Crossing results(call.node.types.size());
  const auto branch = [&](const char* name) {
    return Trace(call.builder, {}, [&](const Values&) {
      const Crossing::Sent sent = results.Send(ReplayMasked(
          call.builder, call.mode, *call.node.attributes.Get<FunctionPtr>(name), arguments));
      return Joined(sent.values, sent.masks);
    });
  };
  Closure first = branch("then");
  results.TakeChange();
  const Closure second = branch("else");
  if (results.TakeChange()) first = branch("then");
  const Closures branches = ShareCaptures(call.builder, {first, second});
  const Values all =
      call.builder.Add(*call.node.op, Joined({call.operands[0].value}, branches.captures),
                       {{"then", branches.functions[0]}, {"else", branches.functions[1]}});
  return WithMasks(results.Receive(all, std::span(all).subspan(call.node.types.size())), outside);
}

}  // namespace pullback::internal
