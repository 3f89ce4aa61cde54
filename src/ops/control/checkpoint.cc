// Trading time for memory in the backward pass: for a region, and for the steps of a Scan.
#include "base/visit_dtype.h"
#include "ops/control/rekey.h"
#include "ops/control/scan.h"
#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/control_flow.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/slice.h"

namespace pullback {

Values Checkpoint(const Values& inputs, const std::function<Values(const Values&)>& region,
                  std::source_location where) {
  return BuildAround(
      internal::BuilderOf(internal::ToOperands(inputs, where)), {"Checkpoint", where},
      inputs.size(), region, [&](internal::Builder& builder, const internal::Body& body) {
        const internal::Closure closure = Trace(builder, internal::TypesOf(inputs), body);
        return builder.Add(builder.ops()->At("Checkpoint"),
                           internal::Joined(inputs, closure.captures),
                           {{"body", closure.function}});
      });
}

namespace internal {
namespace {

const Function& BodyOf(const Call& call) { return *call.attributes.Get<FunctionPtr>("body"); }

Values ExpandCheckpoint(const Call& call) {
  RequireTypes(call, ArgumentTypes(BodyOf(call)), TypesOf(call.operands), "the body's arguments");
  Require(!BodyOf(call).results.empty(), "the body must give at least one value");
  return Replay(call.builder, BodyOf(call), Joined({}, call.operands));
}

// One element stands for all of the second operand.
Value ExpandAfter(const Call& call) {
  Value corner = call[1];
  for (int64_t axis = 0; axis < corner.rank(); ++axis) {
    corner = Narrow(corner, axis, 0, MinDim(corner.dim(axis), 1));
  }
  return Apply("Barrier", {call[0], CastIfNeeded(Sum(corner), call[0].dtype())});
}

// The body runs again on operands that wait for the cotangent. It then cannot be merged with the
// forward pass, nor be scheduled beside it. Parameters are in memory anyway, and are not copied.
Values CheckpointVjp(const Call& call, const Values& cotangents,
                     const std::vector<bool>& /*wanted*/) {
  const Value arrived = *std::ranges::find_if(cotangents, &Value::ok);
  const auto is_state = [](Value x) { return IsStateful(NodeOf(x).op->primitive); };
  const bool only_state = std::ranges::all_of(call.operands, is_state);
  Values arguments;
  Values sources;
  for (size_t i = 0; i < call.size(); ++i) {
    const bool waits = IsArithmetic(call[i].dtype()) && (only_state || !is_state(call[i]));
    arguments.push_back(waits ? Apply("After", {call[i], arrived}) : Copy(call[i]));
    sources.push_back(call.Moves(call[i]) ? arguments.back() : Value());
  }
  const Values again =
      ReplayWithKeys(call.builder, BodyOf(call), arguments, arrived,
                     [](int64_t, Value key, Value extra) { return Apply("After", {key, extra}); });
  return call.differentiator->pull_back(again, sources, cotangents);
}

Values BatchCheckpoint(const Call& call, const Batch& batch) {
  const Closure body = Trace(call.builder, TypesOf(call.operands), [&](const Values& arguments) {
    return batch.replay(call.builder, BodyOf(call), arguments, batch.size);
  });
  return call.builder.Add(call.op, call.operands, {{"body", body.function}});
}

}  // namespace

Values AddScanInRuns(Builder& builder, const Values& carries, const Values& sequences,
                     const Attributes& attributes, int64_t run, const Body& body) {
  const Closure step = Trace(builder, StepTypes(carries, sequences), body);
  const Body replay = [&](const Values& arguments) {
    return Replay(builder, *step.function, Joined(arguments, step.captures));
  };
  const size_t count = carries.size();
  const size_t outputs = step.function->results.size() - count;
  const Dim& length = attributes.Get<Dim>("length");
  const Dim runs = length / run;
  const Dim in_runs = runs * run;

  Values heads;
  Values tails;
  for (const Value sequence : sequences) {
    const Values parts = Split(sequence, 0, {in_runs, length - in_runs});
    heads.push_back(Reshape(parts[0], Replaced(sequence.shape(), 0, {runs, run})));
    tails.push_back(parts[1]);
  }
  const auto scan_runs = [&](const Values& first) {
    return AddScan(
        builder, first, heads, attributes.With("length", runs).With("steps_per_row", run),
        [&](const Values& given) {
          return Part(AddScan(builder, Part(given, 0, count), Part(given, count, heads.size()),
                              attributes.With("length", Dim(run)), replay),
                      0, count + outputs);
        });
  };
  const auto scan_rest = [&](const Values& first) {
    if (length == in_runs) return first;
    return AddScan(builder, first, tails,
                   attributes.With("length", length - in_runs).With("first_step", in_runs), replay);
  };

  const bool reverse = attributes.Bool("reverse");
  const Values earlier = reverse ? scan_rest(carries) : scan_runs(carries);
  const Values later =
      reverse ? scan_runs(Part(earlier, 0, count)) : scan_rest(Part(earlier, 0, count));
  Values results = Part(later, 0, count);
  for (size_t i = count; i < count + outputs; ++i) {
    const Value by_run = (reverse ? later : earlier)[i];
    const Value head = Reshape(by_run, Replaced(Replaced(by_run.shape(), 0, {}), 0, {in_runs}));
    results.push_back(length == in_runs ? head : Concat({head, (reverse ? earlier : later)[i]}, 0));
  }
  return results;
}

void RegisterCheckpoint(OpRegistry& ops) {
  ops.Add({.name = "Checkpoint",
           .summary =
               "The results of a subgraph of the inputs, which the backward pass computes again.",
           .arity = {0, Arity::kAny},
           .attributes = {{"body", AttributeKind::kGraph}},
           .expand = ExpandCheckpoint,
           .vjp = CheckpointVjp,
           .batch = BatchCheckpoint});
  ops.Add(ElementwisePrimitive(
      "Barrier", "After, for two inputs that have one dtype and broadcast.", Primitive::kBarrier,
      Domain::kArithmetic, [](const Call&, const Values& tangents) { return tangents[0]; }));
  ops.Add({.name = "After",
           .summary = "x, but not before the second input has been computed.",
           .arity = 2,
           .expand = ExpandAfter});
}

}  // namespace internal
}  // namespace pullback
