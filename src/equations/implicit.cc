// The operands are one array and the captures. Each subgraph takes arrays like that one and then
// the captures, and gives one more. The op expands into its "solve", and no derivative looks in
// there.
#include "equations/implicit.h"

#include "equations/linear_solvers.h"
#include "ops/control/batched_subgraph.h"
#include "ops/control/motion.h"
#include "ops/equation_families.h"
#include "pullback/autodiff.h"

namespace pullback {
namespace internal {
namespace {

const Function& Subgraph(const Call& call, const char* name) {
  return *call.attributes.Get<FunctionPtr>(name);
}

Values WithCaptures(const Call& call, Values arrays) {
  return Joined(std::move(arrays), call.operands.subspan(1));
}

std::vector<Type> ArgumentsOf(const Call& call, const std::string& subgraph, Value array) {
  return TypesOf(WithCaptures(call, Values(subgraph == "inverse" ? 2 : 1, array)));
}

Values ExpandIntoSolver(const Call& call) {
  RequireDomain(call[0], Domain::kFloats);
  for (const auto& [name, attribute] : call.attributes) {
    const Function& subgraph = *std::get<FunctionPtr>(attribute);
    RequireTypes(call, ArgumentTypes(subgraph), ArgumentsOf(call, name, call[0]),
                 "a subgraph's arguments");
    RequireTypes(call, ResultTypes(subgraph), {TypeOf(call[0])}, "a subgraph's results");
  }
  return Replay(call.builder, Subgraph(call, "solve"), WithCaptures(call, {call[0]}));
}

// All examples make one system, whose matrix has a block for each.
Values BatchSystems(const Call& call, const Batch& batch) {
  const Value array = AsMapped(call[0], batch.mapped[0], batch.size);
  Attributes attributes = call.attributes;
  for (auto& [name, attribute] : attributes) {
    attribute = BatchedSubgraph(call.builder, batch, *std::get<FunctionPtr>(attribute),
                                ArgumentsOf(call, name, array));
  }
  return call.builder.Add(call.op, WithCaptures(call, {array}), attributes);
}

// A subgraph at the solution, which is held while the captures move.
Inlined AtSolution(const Call& call, const char* name) {
  Moving moving = MovingAmong(call, call.operands);
  moving[0] = false;
  return {call.builder, Subgraph(call, name), WithCaptures(call, {call.result()}), moving};
}

// How fast that subgraph falls.
Value Deficit(const Call& call, const char* name, const Values& tangents) {
  const Inlined equation = AtSolution(call, name);
  const Value moved =
      call.differentiator->push_forward(equation.results, equation.sources, tangents)[0];
  return moved.ok() ? -moved : Value();
}

Values TransposedDeficit(const Call& call, const char* name, Value cotangent) {
  const Inlined equation = AtSolution(call, name);
  return call.differentiator->pull_back(equation.results, equation.sources, {-cotangent});
}

// A·dx = db − dA·x.
Value LinearSolveJvp(const Call& call, const Values& tangents) {
  const Value b = AddTerms(tangents[0], Deficit(call, "product", tangents));
  return b.ok() ? call.Reapply(WithCaptures(call, {b})) : Value();
}

Values LinearSolveVjp(const Call& call, const Values& cotangents,
                      const std::vector<bool>& /*wanted*/) {
  const auto subgraph = [&](const char* name) { return call.attributes.Get<FunctionPtr>(name); };
  const Value for_b = call.builder.Add(call.op, WithCaptures(call, cotangents),
                                       {{"product", subgraph("transposed_product")},
                                        {"solve", subgraph("transposed_solve")},
                                        {"transposed_product", subgraph("product")},
                                        {"transposed_solve", subgraph("solve")}})[0];
  Values gradients = TransposedDeficit(call, "product", for_b);
  gradients[0] = for_b;
  return gradients;
}

Values InverseAtRoot(const Call& call, Value b) {
  return Replay(call.builder, Subgraph(call, "inverse"), WithCaptures(call, {call.result(), b}));
}

// ∂F/∂x·dx = −∂F/∂θ·dθ.
Value RootJvp(const Call& call, const Values& tangents) {
  const Value b = Deficit(call, "residual", tangents);
  return b.ok() ? InverseAtRoot(call, b)[0] : Value();
}

Values RootVjp(const Call& call, const Values& cotangents, const std::vector<bool>& /*wanted*/) {
  const Value b = Copy(ZerosLike(call.result()));
  const Value for_b = call.differentiator->transpose(InverseAtRoot(call, b), {b}, cotangents)[0];
  return for_b.ok() ? TransposedDeficit(call, "residual", for_b) : Values(call.size());
}

Closure TraceOn(Value like, const ArrayFunction& function) {
  return Trace(*like.builder(), {TypeOf(like)},
               [&](const Values& x) { return Values{function(x[0])}; });
}

// The subgraphs are in the order of the op's attributes.
Value AddSystem(const char* name, Value array, const std::vector<Closure>& subgraphs) {
  Builder& builder = *array.builder();
  const OpDef& op = builder.ops()->At(name);
  const Closures shared = ShareCaptures(builder, subgraphs);
  Attributes attributes;
  for (size_t i = 0; const FunctionPtr& function : shared.functions) {
    attributes.Set(op.attributes[i++].name, function);
  }
  return builder.Add(op, Joined({array}, shared.captures), attributes)[0];
}

}  // namespace

Value AddLinearSolve(const Caller& caller, const LinearSolver& solver, const ArrayFunction& product,
                     Value b) {
  const ArrayFunction transposed = caller.Traced("the product", b, [&](Value upstream) {
    const Value anywhere = Copy(OnesLike(upstream));
    return Grad(product(anywhere), anywhere, {.upstream = upstream, .zeros_if_unused = true});
  });
  return AddSystem(
      "LinearSolve", b,
      {TraceOn(b, product),
       TraceOn(b, [&](Value right) { return RunLinearSolver(caller, solver, product, right); }),
       TraceOn(b, transposed), TraceOn(b, [&](Value right) {
         return RunLinearSolver(caller, solver, transposed, right, true);
       })});
}

Value AddRoot(Value guess, const ArrayFunction& solve, const ArrayFunction& residual,
              const Body& inverse) {
  return AddSystem("Root", guess,
                   {TraceOn(guess, residual), TraceOn(guess, solve),
                    Trace(*guess.builder(), {TypeOf(guess), TypeOf(guess)}, inverse)});
}

void RegisterImplicit(OpRegistry& ops) {
  constexpr AttributeKind kGraph = AttributeKind::kGraph;
  ops.Add({.name = "LinearSolve",
           .summary = "The x whose product is b, by the subgraph that solves for it. The inputs "
                      "are b and the captures.",
           .arity = {1, Arity::kAny},
           .attributes = {{"product", kGraph},
                          {"solve", kGraph},
                          {"transposed_product", kGraph},
                          {"transposed_solve", kGraph}},
           .expand = ExpandIntoSolver,
           .jvp = LinearSolveJvp,
           .vjp = LinearSolveVjp,
           .batch = BatchSystems});
  ops.Add({.name = "Root",
           .summary = "An x whose residual is 0, by the subgraph that solves for it. The inputs "
                      "are a guess and the captures. The inverse of x and b solves the residual's "
                      "Jacobian at x for b.",
           .arity = {1, Arity::kAny},
           .attributes = {{"residual", kGraph}, {"solve", kGraph}, {"inverse", kGraph}},
           .expand = ExpandIntoSolver,
           .jvp = RootJvp,
           .vjp = RootVjp,
           .batch = BatchSystems});
}

}  // namespace internal

Value LinearSolve(const ArrayFunction& product, Operand b, const LinearSolver& solver) {
  const internal::Caller caller("LinearSolve", b);
  return internal::Build("LinearSolve", {b}, [&](internal::Builder&) {
    RequireDomain(b.value(), internal::Domain::kFloats);
    return AddLinearSolve(caller, Prepared(caller, solver, b.value()),
                          caller.Traced("the product", b.value(), product), b.value());
  });
}

}  // namespace pullback
