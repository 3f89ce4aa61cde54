#include "check/wide_copy.h"

#include <set>

#include "graph/function.h"
#include "graph/signature.h"
#include "graph/stateful.h"
#include "ops/control/cond.h"
#include "ops/rules.h"

namespace pullback::internal {
namespace {

DType Widened(DType dtype) { return IsFloat(dtype) ? kFloat64 : dtype; }

Values AddWidened(Builder& builder, const Node& node, const Values& operands,
                  const DimBindings& bindings) {
  if (IsUpdate(node)) return {operands[0]};
  RequireEqualities(node, bindings);
  Attributes attributes = BindDims(node.attributes, bindings);
  for (auto& [name, value] : attributes) {
    if (auto* dtype = std::get_if<DType>(&value)) *dtype = Widened(*dtype);
    if (auto* tensor = std::get_if<TensorPtr>(&value)) {
      *tensor = std::make_shared<const Tensor>((*tensor)->Cast(Widened((*tensor)->dtype())));
    }
  }
  Values results =
      AddWithBoundSubgraphs(builder, *node.op, operands, attributes, [&](const Function& subgraph) {
        return Rewrite(subgraph, builder.ops(),
                       [&](Builder& inner, const Node& n, const Values& x) {
                         return AddWidened(inner, n, x, bindings);
                       });
      });
  for (Value& result : results) result = CastIfNeeded(result, Widened(result.dtype()));
  return results;
}

class Copier {
 public:
  Copier(const Graph& graph, Feeds inputs, const Values& wrt)
      : original_(graph),
        signature_(SignatureOfInputs(graph)),
        given_(signature_.Match(inputs)),
        bindings_(signature_.Bind(given_)),
        copy_{Graph(State(graph.state().seed()), graph.builder().ops(), graph.builder().limits)} {
    for (const Value value : wrt) {
      graph.builder().RequireOwn(value);
      Require(IsNamed(NodeOf(value)) && IsFloat(value.dtype()),
              "only a float input or parameter can be varied, not the value from ",
              *NodeOf(value).origin);
      chosen_.insert(LeafName(NodeOf(value)));
    }
  }

  WideCopy Run(const Function& function) && {
    Builder& builder = copy_.graph.builder();
    // A first copy, in which nothing varies, supplies the values that are held fixed.
    std::map<const Node*, Value> held;
    if (AnyNode(function, IsHeld)) {
      Replay(builder, function, {}, [&](const Node& node, const Values& operands) {
        const Values results = IsNamed(node) ? Values{builder.AddConstant(PointOf(node))}
                                             : AddWidened(builder, node, operands, bindings_);
        held[&node] = results[0];
        return results;
      });
    }
    copy_.outputs =
        Replay(builder, function, {}, [&](const Node& node, const Values& operands) -> Values {
          if (IsHeld(node)) return {held.at(&node)};
          return IsNamed(node) ? Values{AddLeaf(node)}
                               : AddWidened(builder, node, operands, bindings_);
        });
    return std::move(copy_);
  }

 private:
  static bool IsNamed(const Node& node) {
    return node.op->primitive == Primitive::kInput || IsStateful(node.op->primitive);
  }
  static bool IsHeld(const Node& node) { return node.op->Has(Trait::kHoldsFixed); }

  Tensor PointOf(const Node& leaf) const {
    const std::string& name = LeafName(leaf);
    const DType dtype = Widened(leaf.types[0].dtype);
    if (IsStateful(leaf.op->primitive)) return Unwrap(original_.state().Get(name)).Cast(dtype);
    const TensorView* view = given_[std::ranges::find(signature_.inputs, name, &NamedType::name) -
                                    signature_.inputs.begin()];
    Require(view != nullptr, "it is missing");
    return Tensor(*view).Cast(dtype);
  }

  Value AddLeaf(const Node& leaf) {
    const std::string& name = LeafName(leaf);
    Tensor point = PointOf(leaf);
    const bool by_default = IsFloat(point.dtype()) && leaf.op->primitive != Primitive::kVariable;
    if (chosen_.empty() ? !by_default : !chosen_.contains(name)) {
      return copy_.graph.builder().AddConstant(std::move(point));
    }
    const Value input =
        copy_.graph.builder().AddNamedLeaf("Input", "varied/" + name, TypeOf(point));
    copy_.varied.push_back({name, input, std::move(point)});
    return input;
  }

  const Graph& original_;
  Signature signature_;
  GivenInputs given_;
  DimBindings bindings_;
  std::set<std::string> chosen_;
  WideCopy copy_;
};

}  // namespace

WideCopy MakeWideCopy(const Graph& graph, const Values& outputs, Feeds inputs, const Values& wrt) {
  RequireOk(graph.status());
  for (const Value output : outputs) graph.builder().RequireOwn(output);
  return Copier(graph, inputs, wrt).Run(ExtractFunction(graph.builder(), outputs));
}

}  // namespace pullback::internal
