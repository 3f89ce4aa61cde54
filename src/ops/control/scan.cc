// A Scan also stacks the carries with which each step began. Reverse mode then runs the steps
// backwards, recomputing each from those. The compiler drops stacked results that nothing uses.
#include "ops/control/scan.h"

#include <algorithm>

#include "graph/control_flow.h"
#include "ops/control/motion.h"
#include "ops/families.h"
#include "pullback/ops/control_flow.h"

namespace pullback {
namespace internal {
namespace {

Types ScanTypes(const Call& call) {
  const ScanForm scan(call.attributes);
  std::vector<Type> results = ResultTypes(*scan.body);
  Require(scan.carries <= call.size() && scan.sequences <= call.size() - scan.carries,
          "there are too few inputs for its carries and sequences");
  Require(!results.empty() && scan.carries <= results.size(),
          "the body must give a value for each carry, and at least one");
  RequireValidShape({scan.length});
  std::vector<Type> arguments = TypesOf(call.operands);
  for (size_t i = scan.carries; i < scan.carries + scan.sequences; ++i) {
    arguments[i] = RowType(call[i]);
    Require(call.Equal(call[i].dim(0), scan.length), "the sequence ", call[i].shape(),
            " does not have ", scan.length, " rows");
  }
  RequireTypes(call, ArgumentTypes(*scan.body), arguments, "the body's arguments");
  arguments.resize(scan.carries);
  RequireTypes(call, {results.begin(), results.begin() + std::ssize(arguments)}, arguments,
               "the next carries");
  std::ranges::copy(arguments, results.begin());
  for (Type& stacked : std::span(results).subspan(scan.carries)) {
    stacked.shape.insert(stacked.shape.begin(), scan.length);
  }
  return {results.begin(), results.end()};
}

// A Scan node's operands by their roles.
struct ScanCall : ScanForm {
  explicit ScanCall(const Call& call)
      : ScanForm(call.attributes),
        stepped(carries + sequences),
        first_carries(Part(call.operands, 0, carries)),
        all_sequences(Part(call.operands, carries, sequences)),
        captures(Joined({}, call.operands.subspan(stepped))),
        moving(MovingInLoop(*body, carries, MovingAmong(call, call.operands))),
        moving_carries(0, carries,
                       [&](size_t i) { return moving[i] && IsFloat(call[i].dtype()); }) {}

  size_t stepped;  // How many arguments change from step to step.
  Values first_carries;
  Values all_sequences;
  Values captures;
  Moving moving;
  Selection moving_carries;
};

// One loop carries the values and their tangents together.
Values ScanJvp(const Call& call, const Values& tangents) {
  const ScanCall scan(call);
  const Selection moving_rows(scan.carries, scan.stepped,
                              [&](size_t i) { return tangents[i].ok(); });
  const Selection float_outputs(scan.carries, call.results.size(),
                                [&](size_t i) { return IsFloat(call.results[i].dtype()); });
  const size_t carry_count = scan.carries + scan.moving_carries.size();
  const Body step = [&](const Values& arguments) {
    const Inlined body(call.builder, *scan.body,
                       Joined(Joined(Part(arguments, 0, scan.carries),
                                     Part(arguments, carry_count, scan.sequences)),
                              scan.captures),
                       scan.moving);
    Values seeds = tangents;
    std::span<const Value> rest = std::span(arguments).subspan(scan.carries);
    scan.moving_carries.Into(seeds, rest);
    rest = rest.subspan(scan.sequences);
    moving_rows.Into(seeds, rest);
    const Values moved = call.differentiator->push_forward(body.results, body.sources, seeds);
    return Joined(Joined(Part(body.results, 0, scan.carries),
                         scan.moving_carries.FromOrNothing(moved, body.results)),
                  float_outputs.FromOrNothing(moved, body.results));
  };
  const Values all = AddScan(
      call.builder,
      Joined(scan.first_carries, scan.moving_carries.FromOrNothing(tangents, call.operands)),
      Joined(scan.all_sequences, moving_rows.From(tangents)), call.attributes, step);
  Values result_tangents(call.results.size());
  std::span<const Value> rest = std::span(all).subspan(scan.carries);
  scan.moving_carries.Into(result_tangents, rest);
  float_outputs.Into(result_tangents, rest);
  return result_tangents;
}

// A Scan from a file may lack its stacked carries, and is then run once more for them.
Values StackedCarries(const Call& call, const ScanCall& scan) {
  const auto outputs = std::span(scan.body->results).subspan(scan.carries);
  Values stacked;
  for (int carry = 0; carry < std::ssize(scan.first_carries); ++carry) {
    const auto output = std::ranges::find(outputs, ValueId{carry});
    if (output != outputs.end()) {
      stacked.push_back(call.results[scan.carries + (output - outputs.begin())]);
    }
  }
  if (stacked.size() == scan.carries) return stacked;
  const Values again =
      AddScan(call.builder, scan.first_carries, scan.all_sequences, call.attributes,
              [&](const Values& arguments) {
                return Part(Replay(call.builder, *scan.body, Joined(arguments, scan.captures)), 0,
                            scan.carries);
              });
  return Part(again, scan.carries, scan.carries);
}

// The loop runs the other way. It carries the cotangents of the carries and the sums of those of
// the captures, and stacks those of the rows.
Values ScanVjp(const Call& call, const Values& cotangents, const std::vector<bool>& wanted) {
  const ScanCall scan(call);
  const Selection wanted_rows(scan.carries, scan.stepped, [&](size_t i) { return wanted[i]; });
  const Selection wanted_captures(scan.stepped, call.size(), [&](size_t i) { return wanted[i]; });
  const Selection seeded_outputs(scan.carries, cotangents.size(),
                                 [&](size_t i) { return cotangents[i].ok(); });
  const Body step = [&](const Values& arguments) {
    Values seeds(cotangents.size());
    Values sums(call.size());
    std::span<const Value> rest = arguments;
    scan.moving_carries.Into(seeds, rest);
    wanted_captures.Into(sums, rest);
    const Inlined body(call.builder, *scan.body, Joined(Part(rest, 0, scan.stepped), scan.captures),
                       scan.moving);
    rest = rest.subspan(scan.stepped);
    seeded_outputs.Into(seeds, rest);
    Values pulled = call.differentiator->pull_back(body.results, body.sources, seeds);
    for (size_t i = scan.stepped; i < pulled.size(); ++i) pulled[i] = AddTerms(sums[i], pulled[i]);
    return Joined(Joined(scan.moving_carries.FromOrNothing(pulled, body.copies),
                         wanted_captures.From(pulled)),
                  wanted_rows.FromOrNothing(pulled, body.copies));
  };
  Values operand_cotangents(call.size());
  const Values all =
      AddScan(call.builder,
              Joined(scan.moving_carries.FromOrNothing(cotangents, call.results),
                     wanted_captures.FromOrNothing(operand_cotangents, call.operands)),
              Joined(Joined(StackedCarries(call, scan), scan.all_sequences),
                     seeded_outputs.From(cotangents)),
              call.attributes.With("reverse", !scan.reverse), step);
  std::span<const Value> rest = all;
  for (const Selection* selection : {&scan.moving_carries, &wanted_captures, &wanted_rows}) {
    selection->Into(operand_cotangents, rest);
  }
  return operand_cotangents;
}

// Rows stay in the first axis, so a mapped sequence has its examples in the second.
Values BatchScan(const Call& call, const Batch& batch) {
  const ScanForm scan(call.attributes);
  Values operands = Joined({}, call.operands);
  for (size_t i = scan.carries; i < scan.carries + scan.sequences; ++i) {
    if (batch.mapped[i]) operands[i] = MoveAxis(operands[i], 0, 1);
  }
  const auto argument_types = [&] {
    std::vector<Type> types = TypesOf(operands);
    for (size_t i = scan.carries; i < scan.carries + scan.sequences; ++i) {
      types[i] = RowType(operands[i]);
    }
    return types;
  };
  const FunctionPtr body = BatchLoopBody(call, batch, *scan.body,
                                         std::span(operands).first(scan.carries), argument_types);
  Values results = call.builder.Add(call.op, operands, call.attributes.With("body", body));
  for (size_t i = scan.carries; i < results.size(); ++i) {
    if (IsMapped(body->TypeOf(body->results[i]), *scan.body, i)) {
      results[i] = MoveAxis(results[i], 1, 0);
    }
  }
  return results;
}

}  // namespace

Values AddScan(Builder& builder, const Values& carries, const Values& sequences,
               const Attributes& attributes, const Body& body) {
  const Closure closure =
      Trace(builder, StepTypes(carries, sequences), [&](const Values& arguments) {
        return Joined(body(arguments), std::span(arguments).first(carries.size()));
      });
  return builder.Add(builder.ops()->At("Scan"),
                     Joined(Joined(carries, sequences), closure.captures),
                     attributes.With("body", closure.function)
                         .With("carries", std::ssize(carries))
                         .With("sequences", std::ssize(sequences)));
}

void RegisterScan(OpRegistry& ops) {
  ops.Add({.name = "Scan",
           .summary = "Runs a body on each row of the sequences. The inputs are the first carries, "
                      "the sequences and the captures, and the results are the last carries and "
                      "the body's other results, stacked. The last two attributes number the steps "
                      "for random draws.",
           .arity = {0, Arity::kAny},
           .attributes = {{"body", AttributeKind::kGraph},
                          {"carries", 0},
                          {"sequences", 0},
                          {"length", AttributeKind::kDim},
                          {"reverse", false},
                          {"first_step", Dim(0)},
                          {"steps_per_row", AttributeKind::kInt, kOptional}},
           .primitive = Primitive::kScan,
           .infer = ScanTypes,
           .jvp = ScanJvp,
           .vjp = ScanVjp,
           .batch = BatchScan});
}

}  // namespace internal

ScanResult Scan(const Values& carries, const Values& sequences,
                const std::function<ScanResult(const Values&, const Values&)>& step,
                const ScanOptions& options, std::source_location where) {
  using internal::Joined;
  using internal::Part;
  const Values operands = Joined(carries, sequences);
  internal::Builder* builder = internal::BuilderOf(internal::ToOperands(operands, where));
  std::optional<ScanResult> traced;
  const internal::Body body = internal::AsLoopFromHere(builder, [&](const Values& arguments) {
    traced =
        step(Part(arguments, 0, carries.size()), Part(arguments, carries.size(), sequences.size()));
    return Joined(traced->carries, traced->outputs);
  });
  Values results = Build(builder, {"Scan", where}, 0, [&](internal::Builder& b) {
    for (const Value operand : operands) b.RequireOwn(operand);
    internal::Require(options.length || !sequences.empty(),
                      "a Scan without sequences needs a length");
    internal::Require(options.checkpoint_every >= 0, "checkpoint_every cannot be negative");
    const internal::Attributes attributes = {
        {"length", options.length ? *options.length : sequences[0].dim(0)},
        {"reverse", options.reverse}};
    const internal::Body checked = [&](const Values& arguments) {
      Values next = body(arguments);
      internal::Require(traced->carries.size() == carries.size(), "the step must give ",
                        carries.size(), " carries, not ", traced->carries.size());
      return next;
    };
    return options.checkpoint_every == 0 ? AddScan(b, carries, sequences, attributes, checked)
                                         : AddScanInRuns(b, carries, sequences, attributes,
                                                         options.checkpoint_every, checked);
  });
  // After an error the caller still gets as many values as it expects.
  const Value failed(builder, {});
  if (!traced) body(Values(operands.size(), failed));
  results.resize(carries.size() + traced->outputs.size(), failed);
  return {Part(results, 0, carries.size()), Part(results, carries.size(), traced->outputs.size())};
}

}  // namespace pullback
