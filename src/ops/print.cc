#include "ops/print.h"

#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/visit_dtype.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace pullback {

Value Print(Operand x, std::string label) {
  return internal::Apply("Print", {x}, {{"label", std::move(label)}});
}

namespace internal {
namespace {

// A label may come from a file, and must neither break the line nor command the terminal.
std::string WithControlsEscaped(std::string_view label) {
  std::string text;
  for (size_t i = 0; i < label.size(); ++i) {
    // U+0080 to U+009F are controls too.
    const bool is_wide = label.substr(i, 2) >= "\xc2\x80" && label.substr(i, 2) <= "\xc2\x9f";
    const char c = label[is_wide ? ++i : i];
    const bool is_control = is_wide || absl::ascii_iscntrl(c);
    text += is_control ? absl::StrFormat("\\x%02x", static_cast<uint8_t>(c)) : std::string(1, c);
  }
  return text;
}

void WriteLine(const Attributes& attributes, std::span<const TensorView> operands,
               std::span<const MutableTensorView> results) {
  const auto& label = attributes.Get<std::string>("label");
  // In one piece, so that the lines of several threads do not mix.
  std::cerr << Text(WithControlsEscaped(label), label.empty() ? "" : ": ", Tensor(operands[0]),
                    "\n");
  *static_cast<int32_t*>(results[0].data()) = 0;
}

// Its second operand and its result are only there to be waited for.
const OpDef& LineOp() {
  static const OpDef kOp = {.name = "Print",
                            .arity = {1, 2},
                            .attributes = {{"label", AttributeKind::kString}},
                            .traits = {Trait::kPrints},
                            .primitive = Primitive::kHostKernel,
                            .infer = [](const Call&) { return Type{kInt32}; },
                            .kernel = WriteLine,
                            .kernel_takes_rows = false};
  return kOp;
}

}  // namespace

bool Prints(const Node& node) {
  return HoldsWithin(node, [](const Node& inner) { return inner.op->Has(Trait::kPrints); });
}

// A custom gradient's "backward" is no repetition, and is where a gradient can be printed.
Attributes Silenced(const OpRegistry& ops, Attributes attributes) {
  for (auto& [name, attribute] : attributes) {
    const auto* subgraph = std::get_if<FunctionPtr>(&attribute);
    if (subgraph == nullptr || name == "backward" ||
        std::ranges::none_of((*subgraph)->nodes, Prints)) {
      continue;
    }
    Function silent = **subgraph;
    for (Node& node : silent.nodes) {
      const bool prints = node.op->Has(Trait::kPrints);
      node.attributes = prints ? Attributes() : Silenced(ops, std::move(node.attributes));
      if (prints) node.op = &ops.At("Copy");
    }
    attribute = std::make_shared<const Function>(std::move(silent));
  }
  return attributes;
}

Value WaitingFor(Value x, Value earlier) {
  if (!earlier.ok() || !IsArithmetic(x.dtype())) return x;
  return Apply("After", {x, CastIfNeeded(earlier, kInt32)});
}

Function WithPrinting(const Function& function, const std::shared_ptr<const OpRegistry>& ops) {
  Builder builder(State(), ops);
  Value last;
  const auto waiting = [&](Values values) {
    for (Value& value : values) value = WaitingFor(value, last);
    return values;
  };
  Values results = Replay(builder, function, {}, [&](const Node& node, Values operands) {
    if (!Prints(node)) return builder.Add(*node.op, operands, node.attributes);
    if (node.op->Has(Trait::kPrints)) {
      last = builder.Add(LineOp(), last.ok() ? Values{operands[0], last} : operands,
                         node.attributes)[0];
      return waiting(std::move(operands));
    }
    Values given = builder.Add(*node.op, waiting(std::move(operands)),
                               MapSubgraphs(node.attributes, [&](const Function& subgraph) {
                                 return WithPrinting(subgraph, ops);
                               }));
    last = given[0];
    return given;
  });
  if (last.ok()) {
    const Override origin(builder.context.origin, NodeOf(last).origin);
    results = waiting(std::move(results));
  }
  return TakeFunction(builder, function.argument_count, results);
}

void RegisterPrint(OpRegistry& ops) {
  ops.Add({.name = "Print",
           .summary = "x. A run writes the label and x to stderr.",
           .attributes = {{"label", std::string()}},
           .traits = {Trait::kPrints, Trait::kRearranges},
           .expand = [](const Call& call) { return call[0]; },
           // Stated, so that a derivative that is printed is not expanded away.
           .jvp = [](const Call&, const Values& tangents) { return tangents[0]; },
           .batch = BatchElementwise});
}

}  // namespace internal
}  // namespace pullback
