// What the control-flow ops share.
#pragma once

#include <functional>
#include <vector>

#include "graph/apply.h"
#include "graph/function.h"
#include "ops/rules.h"

namespace pullback::internal {

using Body = std::function<Values(const Values&)>;

std::vector<Type> TypesOf(std::span<const Value> values);
Values Joined(Values front, std::span<const Value> back);
inline Values Part(std::span<const Value> values, size_t first, size_t count) {
  return Joined({}, values.subspan(first, count));
}

// Subgraphs whose last arguments are the captures of all of them.
struct Closures {
  std::vector<FunctionPtr> functions;
  Values captures;
};
Closures ShareCaptures(Builder& builder, const std::vector<Closure>& apart);
Closures TraceTogether(Builder& builder, const std::vector<Type>& argument_types,
                       const std::vector<Body>& bodies);

// Call this before Build. If the caller is the user, it lets the ops in `body` report their own
// source lines, and keeps errors from being thrown through the user's code.
Body AsCalledFromHere(Builder* builder, Body body);

// Serves a user's call that hands over one lambda. `build` gets the lambda ready for tracing. After
// an error the caller still gets as many values as the lambda returns for `arguments` failed ones.
Values BuildAround(Builder* builder, const Site& site, size_t arguments, const Body& lambda,
                   absl::FunctionRef<Values(Builder&, const Body&)> build);

// AsCalledFromHere for the body of a loop, which draws afresh in each step. It refuses to repeat
// there the draws of an op outside, as that op's derivative would have to.
Body AsLoopFromHere(Builder* builder, Body body);

// The arguments of a Scan's step: the carries, and a row of each sequence.
Type RowType(Value sequence);
std::vector<Type> StepTypes(const Values& carries, const Values& sequences);

// Adds to `needed`, which has an entry for each result of a loop's body, the carries that those
// results need. Returns which nodes of the body they need.
std::vector<bool> CloseOverCarries(const Function& body, size_t carries, std::vector<bool>& needed);

// Whether `type`, in place of a result of the function, is that of a mapped value.
bool IsMapped(const Type& type, const Function& function, size_t result);

// The body of a loop for all examples. A carry that it makes depend on them is changed to a mapped
// one, after which `argument_types` is asked again.
FunctionPtr BatchLoopBody(const Call& call, const Batch& batch, const Function& body,
                          std::span<Value> carries,
                          absl::FunctionRef<std::vector<Type>()> argument_types);

// `what` names the values in the error.
void RequireTypes(const Call& call, const std::vector<Type>& actual,
                  const std::vector<Type>& expected, const char* what);
std::vector<Type> ArgumentTypes(const Function& function);
std::vector<Type> ResultTypes(const Function& function);

// The function's nodes, added again on copies of `arguments`. A derivative by one of the copies
// does not stray into the nodes that the arguments came from. Those that move are the sources.
struct Inlined {
  Inlined(Builder& builder, const Function& function, const Values& arguments,
          const std::vector<bool>& moving);

  Values copies;
  Values sources;  // Empty for the others.
  Values results;
};

// Positions in a list of values.
class Selection {
 public:
  // Those in [first, end) for which `keep(position)` holds.
  Selection(size_t first, size_t end, const std::function<bool(size_t)>& keep);
  static Selection Floats(std::span<const Value> values);

  size_t size() const { return positions_.size(); }
  Values From(std::span<const Value> all) const;
  // The same for tangents or cotangents, with empty ones spelled out in the types of `like`.
  Values FromOrNothing(std::span<const Value> all, std::span<const Value> like) const;
  // Puts the next values of `source` at the positions, and advances `source`.
  void Into(Values& all, std::span<const Value>& source) const;

 private:
  std::vector<size_t> positions_;
};

}  // namespace pullback::internal
