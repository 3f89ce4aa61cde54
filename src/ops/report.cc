#include "ops/report.h"

#include "ops/rules.h"

namespace pullback::internal {
namespace {

Type ReportedType(const Call& call) {
  RequireDomain(call[0], Domain::kBools);
  RequireDomain(call[1], Domain::kArithmetic);
  Require(call.Equal(call[0].shape(), call[1].shape()), "shapes differ: ", call[0].shape(), " and ",
          call[1].shape());
  return TypeOf(call[0]);
}

void FailWhereFalse(const Attributes& attributes, std::span<const TensorView> operands,
                    std::span<const MutableTensorView> results) {
  for (int64_t i = 0; i < operands[0].size(); ++i) {
    if (!static_cast<const bool*>(operands[0].data())[i]) {
      Fail(attributes.Get<std::string>("message"), Tensor(operands[1]).ToDoubles()[i]);
    }
    static_cast<bool*>(results[0].data())[i] = true;
  }
}

}  // namespace

Value Report(Value condition, Value shown, std::string message) {
  return Apply("Report", {condition, shown}, {{"message", std::move(message)}});
}

Function WithoutReports(const Function& function, const std::shared_ptr<const OpRegistry>& ops) {
  const auto is_report = [report = &ops->At("Report")](const Node& node) {
    return node.op == report;
  };
  if (!AnyNode(function, is_report)) return function;
  return Rewrite(function, ops, [&](Builder& builder, const Node& node, const Values& operands) {
    if (is_report(node)) return Values{operands[0]};
    return builder.Add(*node.op, operands,
                       MapSubgraphs(node.attributes, [&](const Function& subgraph) {
                         return WithoutReports(subgraph, ops);
                       }));
  });
}

void RegisterReport(OpRegistry& ops) {
  ops.Add({.name = "Report",
           .summary = "The first input, unless it is false somewhere: then the run fails with the "
                      "message and the second input's element there. Exports leave it out.",
           .arity = 2,
           .attributes = {{"message", AttributeKind::kString}},
           .primitive = Primitive::kHostKernel,
           .infer = ReportedType,
           .kernel = FailWhereFalse,
           .batch = [](const Call& call,
                       const Batch& batch) { return call.Reapply(AllMapped(call, batch)); },
           .kernel_takes_rows = false});
}

}  // namespace pullback::internal
