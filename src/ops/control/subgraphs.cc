#include "ops/control/subgraphs.h"

#include "absl/container/flat_hash_map.h"
#include "ops/control/rekey.h"
#include "ops/hiding.h"

namespace pullback::internal {

std::vector<Type> TypesOf(std::span<const Value> values) {
  std::vector<Type> types;
  for (const Value value : values) types.push_back(TypeOf(value));
  return types;
}

Values Joined(Values front, std::span<const Value> back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Closures ShareCaptures(Builder& builder, const std::vector<Closure>& apart) {
  Closures together;
  absl::flat_hash_map<ValueId, size_t> positions;
  for (const Closure& closure : apart) {
    for (const Value capture : closure.captures) {
      if (positions.emplace(capture.id(), together.captures.size()).second) {
        together.captures.push_back(capture);
      }
    }
  }
  for (const Closure& closure : apart) {
    const size_t own_count = closure.function->argument_count - closure.captures.size();
    std::vector<Type> types = ArgumentTypes(*closure.function);
    types.resize(own_count);
    std::ranges::copy(TypesOf(together.captures), std::back_inserter(types));
    const auto replay = [&](const Values& all) {
      Values own = Part(all, 0, own_count);
      for (const Value capture : closure.captures) {
        own.push_back(all[own_count + positions.at(capture.id())]);
      }
      return Replay(builder, *closure.function, own);
    };
    together.functions.push_back(Trace(builder, types, replay).function);
  }
  return together;
}

Closures TraceTogether(Builder& builder, const std::vector<Type>& argument_types,
                       const std::vector<Body>& bodies) {
  std::vector<Closure> apart;
  for (const Body& body : bodies) apart.push_back(Trace(builder, argument_types, body));
  return ShareCaptures(builder, apart);
}

Body AsCalledFromHere(Builder* builder, Body body) {
  if (builder == nullptr || builder->context.origin != nullptr) return body;
  return [builder, body = std::move(body)](const Values& arguments) {
    const Override between_calls(builder->context.origin, nullptr);
    return body(arguments);
  };
}

Values BuildAround(Builder* builder, const Site& site, size_t arguments, const Body& lambda,
                   absl::FunctionRef<Values(Builder&, const Body&)> build) {
  std::optional<size_t> count;
  const Body body = AsCalledFromHere(builder, [&](const Values& given) {
    Values results = lambda(given);
    count = results.size();
    return results;
  });
  Values results = Build(builder, site, 0, [&](Builder& b) { return build(b, body); });
  const Value failed(builder, {});
  if (!count) body(Values(arguments, failed));
  results.resize(*count, failed);
  return results;
}

Body AsLoopFromHere(Builder* builder, Body body) {
  if (builder == nullptr || builder->context.origin != nullptr) return body;
  return [builder, body = AsCalledFromHere(builder, std::move(body))](const Values& arguments) {
    const int first = builder->node_count();
    const int64_t outer_streams = builder->stream_count();
    Values results = body(arguments);
    for (int node = first; builder->status().ok() && node < builder->node_count(); ++node) {
      Require(!DrawsFrom(builder->nodes()[node],
                         [&](int64_t stream) { return stream >= 0 && stream < outer_streams; }),
              "the body needs the draws of a random op outside the loop; take that derivative or "
              "mask outside too, or use Vmap");
    }
    return results;
  };
}

Type RowType(Value sequence) {
  return {sequence.dtype(), Replaced(sequence.shape(), NormalizeAxis(0, sequence.shape()), {})};
}

std::vector<Type> StepTypes(const Values& carries, const Values& sequences) {
  std::vector<Type> types = TypesOf(carries);
  for (const Value sequence : sequences) types.push_back(RowType(sequence));
  return types;
}

std::vector<bool> CloseOverCarries(const Function& body, size_t carries,
                                   std::vector<bool>& needed) {
  while (true) {
    std::vector<ValueId> roots;
    for (size_t i = 0; i < needed.size(); ++i) {
      if (needed[i]) roots.push_back(body.results[i]);
    }
    std::vector<bool> live = FindLive(body.nodes, roots);
    bool settled = true;
    for (size_t carry = 0; carry < carries; ++carry) {
      if (!live[carry] || needed[carry]) continue;
      needed[carry] = true;
      settled = false;
    }
    if (settled) return live;
  }
}

bool IsMapped(const Type& type, const Function& function, size_t result) {
  return type.shape.size() > function.TypeOf(function.results[result]).shape.size();
}

FunctionPtr BatchLoopBody(const Call& call, const Batch& batch, const Function& body,
                          std::span<Value> carries,
                          absl::FunctionRef<std::vector<Type>()> argument_types) {
  while (true) {
    FunctionPtr batched =
        Trace(call.builder, argument_types(), [&](const Values& arguments) {
          Values next = batch.replay(call.builder, body, arguments, batch.size);
          for (size_t i = 0; i < carries.size(); ++i) {
            next[i] = AsMapped(next[i], next[i].rank() >= carries[i].rank(), batch.size);
          }
          return next;
        }).function;
    bool settled = true;
    for (size_t i = 0; i < carries.size(); ++i) {
      if (std::ssize(batched->TypeOf(batched->results[i]).shape) == carries[i].rank()) continue;
      carries[i] = AsMapped(carries[i], false, batch.size);
      settled = false;
    }
    if (settled) return batched;
  }
}

void RequireTypes(const Call& call, const std::vector<Type>& actual,
                  const std::vector<Type>& expected, const char* what) {
  Require(actual.size() == expected.size(), what, " must be ", expected.size(), " values, not ",
          actual.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    Require(actual[i].dtype == expected[i].dtype && call.Equal(actual[i].shape, expected[i].shape),
            "value ", i, " of ", what, " must be ", expected[i], ", not ", actual[i]);
  }
}

std::vector<Type> ArgumentTypes(const Function& function) {
  std::vector<Type> types;
  for (const Node& argument : std::span(function.nodes).first(function.argument_count)) {
    types.push_back(argument.types[0]);
  }
  return types;
}

std::vector<Type> ResultTypes(const Function& function) {
  std::vector<Type> types;
  for (const ValueId result : function.results) types.push_back(function.TypeOf(result));
  return types;
}

Inlined::Inlined(Builder& builder, const Function& function, const Values& arguments,
                 const std::vector<bool>& moving) {
  for (const Value argument : arguments) copies.push_back(Copy(argument));
  for (size_t i = 0; i < copies.size(); ++i) sources.push_back(moving[i] ? copies[i] : Value());
  results = Replay(builder, function, copies);
}

Selection::Selection(size_t first, size_t end, const std::function<bool(size_t)>& keep) {
  for (size_t position = first; position < end; ++position) {
    if (keep(position)) positions_.push_back(position);
  }
}

Selection Selection::Floats(std::span<const Value> values) {
  return {0, values.size(), [&](size_t i) { return IsFloat(values[i].dtype()); }};
}

Values Selection::From(std::span<const Value> all) const {
  Values chosen;
  for (const size_t position : positions_) chosen.push_back(all[position]);
  return chosen;
}

Values Selection::FromOrNothing(std::span<const Value> all, std::span<const Value> like) const {
  Values chosen;
  for (const size_t position : positions_) {
    chosen.push_back(OrNothing(all[position], like[position]));
  }
  return chosen;
}

void Selection::Into(Values& all, std::span<const Value>& source) const {
  for (size_t i = 0; i < size(); ++i) all[positions_[i]] = source[i];
  source = source.subspan(size());
}

}  // namespace pullback::internal
