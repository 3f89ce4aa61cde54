// What the control-flow ops share.
#pragma once

#include <functional>
#include <vector>

#include "graph/function.h"
#include "ops/rules.h"

namespace pullback::internal {

using Body = std::function<Values(const Values&)>;

std::vector<Type> TypesOf(std::span<const Value> values);
Values Joined(Values front, std::span<const Value> back);
inline Values Part(std::span<const Value> values, size_t first, size_t count) {
  return Joined({}, values.subspan(first, count));
}

// Subgraphs that take the same arguments, the captures of all of them included.
struct Closures {
  std::vector<FunctionPtr> functions;
  Values captures;
};
Closures TraceTogether(Builder& builder, const std::vector<Type>& argument_types,
                       const std::vector<Body>& bodies);

// Call this before Build. If the caller is the user, it lets the ops in `body` report their own
// source lines, and keeps errors from being thrown through the user's code.
Body AsCalledFromHere(Builder* builder, Body body);

// `what` names the values in the error.
void RequireTypes(const Call& call, const std::vector<Type>& actual,
                  const std::vector<Type>& expected, const char* what);
std::vector<Type> ArgumentTypes(const Function& function);
std::vector<Type> ResultTypes(const Function& function);

// The function's nodes, added again on copies of `arguments`. A derivative by one of the copies
// does not stray into the nodes that the arguments came from.
struct Inlined {
  Inlined(Builder& builder, const Function& function, const Values& arguments);

  Values sources;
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
  // The same for tangents or cotangents, with their zeros spelled out in the types of `like`.
  Values FromOrZeros(std::span<const Value> all, std::span<const Value> like) const;
  // Puts the next values of `source` at the positions, and advances `source`.
  void Into(Values& all, std::span<const Value>& source) const;

 private:
  std::vector<size_t> positions_;
};

}  // namespace pullback::internal
