#include "ops/subgraphs.h"

#include "absl/container/flat_hash_map.h"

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

Closures TraceTogether(Builder& builder, const std::vector<Type>& argument_types,
                       const std::vector<Body>& bodies) {
  Closures together;
  std::vector<Closure> apart;
  absl::flat_hash_map<ValueId, size_t> positions;
  std::vector<Type> all_types = argument_types;
  for (const Body& body : bodies) {
    for (const Value capture : apart.emplace_back(Trace(builder, argument_types, body)).captures) {
      if (!positions.emplace(capture.id(), all_types.size()).second) continue;
      together.captures.push_back(capture);
      all_types.push_back(TypeOf(capture));
    }
  }
  for (const Closure& closure : apart) {
    together.functions.push_back(Trace(builder, all_types, [&](const Values& all) {
                                   Values own = Part(all, 0, argument_types.size());
                                   for (const Value capture : closure.captures)
                                     own.push_back(all[positions.at(capture.id())]);
                                   return Replay(builder, *closure.function, own);
                                 }).function);
  }
  return together;
}

Body AsCalledFromHere(Builder* builder, Body body) {
  if (builder == nullptr || builder->context.origin != nullptr) return body;
  return [builder, body = std::move(body)](const Values& arguments) {
    const Override between_calls(builder->context.origin, nullptr);
    return body(arguments);
  };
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
  for (const Node& argument : std::span(function.nodes).first(function.argument_count))
    types.push_back(argument.types[0]);
  return types;
}

std::vector<Type> ResultTypes(const Function& function) {
  std::vector<Type> types;
  for (const ValueId result : function.results) types.push_back(function.TypeOf(result));
  return types;
}

Inlined::Inlined(Builder& builder, const Function& function, const Values& arguments) {
  for (const Value argument : arguments) sources.push_back(Copy(argument));
  results = Replay(builder, function, sources);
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

Values Selection::FromOrZeros(std::span<const Value> all, std::span<const Value> like) const {
  Values chosen;
  for (const size_t position : positions_) chosen.push_back(OrZeros(all[position], like[position]));
  return chosen;
}

void Selection::Into(Values& all, std::span<const Value>& source) const {
  for (size_t i = 0; i < size(); ++i) all[positions_[i]] = source[i];
  source = source.subspan(size());
}

}  // namespace pullback::internal
