#include "graph/control_flow.h"
#include "ops/control/subgraphs.h"
#include "ops/families.h"
#include "pullback/ops/control_flow.h"

namespace pullback {

Values While(const Values& carries, const std::function<Value(const Values&)>& condition,
             const std::function<Values(const Values&)>& body, const WhileOptions& options,
             std::source_location where) {
  internal::Builder* builder = internal::BuilderOf(internal::ToOperands(carries, where));
  const std::vector<internal::Body> bodies = {
      internal::AsLoopFromHere(builder, [&](const Values& now) { return Values{condition(now)}; }),
      internal::AsLoopFromHere(builder, body)};
  return Build(builder, {"While", where}, carries.size(), [&](internal::Builder& b) {
    for (const Value carry : carries) b.RequireOwn(carry);
    const internal::Closures loop = TraceTogether(b, internal::TypesOf(carries), bodies);
    const size_t count = loop.functions[1]->results.size();
    internal::Require(count == carries.size(), "the body must give ", carries.size(),
                      " carries, not ", count);
    internal::Attributes attributes = {{"condition", loop.functions[0]},
                                       {"body", loop.functions[1]}};
    if (options.max_iterations) attributes.Set("max_iterations", *options.max_iterations);
    return b.Add(b.ops()->At("While"), internal::Joined(carries, loop.captures), attributes);
  });
}

namespace internal {
namespace {

Types WhileTypes(const Call& call) {
  const WhileForm loop(call.attributes);
  Require(loop.max_iterations.value_or(0) >= 0, "max_iterations cannot be negative");
  std::vector<Type> types = TypesOf(call.operands);
  RequireTypes(call, ArgumentTypes(*loop.condition), types, "the condition's arguments");
  RequireTypes(call, ArgumentTypes(*loop.body), types, "the body's arguments");
  RequireTypes(call, ResultTypes(*loop.condition), {{kBool}}, "the condition's results");
  types.resize(std::clamp<size_t>(loop.body->results.size(), 1, types.size()));
  RequireTypes(call, ResultTypes(*loop.body), types, "the next carries");
  return {types.begin(), types.end()};
}

// The loop as a Scan whose steps do nothing once it has ended, which has derivatives.
class Bounded {
 public:
  explicit Bounded(const Call& call) : loop_(call.attributes) {
    Require(loop_.max_iterations.has_value(),
            "a derivative needs a bound on the iterations; set max_iterations");
    Values copies;
    for (const Value operand : call.operands) {
      copies.push_back(Copy(operand));
      sources.push_back(call.Moves(operand) ? copies.back() : Value());
    }
    const size_t count = call.results.size();
    const auto step = [&](const Values& carried, const Values&) {
      const Values now = Part(carried, 0, count);
      const Values arguments = Joined(now, std::span(copies).subspan(count));
      const Value running = carried.back() & Replay(call.builder, *loop_.condition, arguments)[0];
      const Values next = Cond(
          running, [&] { return Replay(call.builder, *loop_.body, arguments); },
          [&] { return Values(now); });
      return ScanResult{Joined(next, {&running, 1})};
    };
    const Value start = Resolve(call.builder, true, kBool);
    // One step more than the bound shows whether the loop would have gone on.
    results = Scan(Joined(Part(copies, 0, count), {&start, 1}), {}, step,
                   {.length = Dim(*loop_.max_iterations) + 1})
                  .carries;
    ended_ = Not(results.back());
    results.pop_back();
  }

  // A derivative may be computed without the loop's own results, so it checks the bound itself.
  Values Checked(Values derivatives) const {
    for (Value& derivative : derivatives) {
      if (derivative.ok()) derivative = Check(derivative, ended_, loop_.BoundPassed());
    }
    return derivatives;
  }

  Values sources;
  Values results;

 private:
  WhileForm loop_;
  Value ended_;
};

Values WhileJvp(const Call& call, const Values& tangents) {
  const Bounded loop(call);
  return loop.Checked(call.differentiator->push_forward(loop.results, loop.sources, tangents));
}

Values WhileVjp(const Call& call, const Values& cotangents, const std::vector<bool>& /*wanted*/) {
  const Bounded loop(call);
  return loop.Checked(call.differentiator->pull_back(loop.results, loop.sources, cotangents));
}

// Examples that may stop at different iterations run one by one.
Values BatchWhile(const Call& call, const Batch& batch) {
  const WhileForm loop(call.attributes);
  Values operands = Joined({}, call.operands);
  const FunctionPtr body =
      BatchLoopBody(call, batch, *loop.body, std::span(operands).first(loop.body->results.size()),
                    [&] { return TypesOf(operands); });
  const FunctionPtr condition =
      Trace(call.builder, TypesOf(operands), [&](const Values& arguments) {
        return batch.replay(call.builder, *loop.condition, arguments, batch.size);
      }).function;
  if (IsMapped(ResultTypes(*condition)[0], *loop.condition, 0)) return BatchOneByOne(call, batch);
  return call.builder.Add(call.op, operands,
                          call.attributes.With("condition", condition).With("body", body));
}

}  // namespace

void RegisterWhile(OpRegistry& ops) {
  ops.Add({.name = "While",
           .summary = "Repeats a body while a condition holds. The inputs are the first carries "
                      "and the captures.",
           .arity = {1, Arity::kAny},
           .attributes = {{"condition", AttributeKind::kGraph},
                          {"body", AttributeKind::kGraph},
                          {"max_iterations", AttributeKind::kInt, kOptional}},
           .primitive = Primitive::kWhile,
           .infer = WhileTypes,
           .jvp = WhileJvp,
           .vjp = WhileVjp,
           .batch = BatchWhile});
}

}  // namespace internal
}  // namespace pullback
