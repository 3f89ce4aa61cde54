#include "train/example_flow.h"

#include "graph/control_flow.h"
#include "graph/function.h"
#include "ops/array/windows.h"
#include "ops/rules.h"

namespace pullback::internal {
namespace {

using enum Primitive;

std::optional<Dim> ExactQuotient(const Dim& a, const Dim& b) {
  const Dim quotient = a / b;
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

}  // namespace

// The flow through one primitive.
class ExampleDims::Step {
 public:
  Step(const ExampleDims& dims, const Node& node, const std::vector<Type>& operands,
       const Flows& flows)
      : dims_(dims), node_(node), operands_(operands), flows_(flows) {
    for (const Flow& flow : flows) Inherit(flow);
    for (const Type& type : node.types) RequireOneAxis(type.shape);
    if (flow_.mixing.empty()) FollowRows();
    if (flow_.mixing.empty()) FollowPositions();
  }

  const Flow& flow() const { return flow_; }

 private:
  Primitive primitive() const { return node_.op->primitive; }
  const Shape& result() const { return node_.types[0].shape; }
  bool HasRows(const Type& type) const { return dims_.AreIn(type.shape); }

  // The rank, if the shape has no rows.
  int64_t AxisOfRows(const Shape& shape) const {
    return std::ranges::find_if(shape, [&](const Dim& dim) { return dims_.AreIn(dim); }) -
           shape.begin();
  }

  bool WorksAlongRows() const {
    const Shape& shape = operands_[0].shape;
    return NormalizeAxis(node_.attributes.Int("axis"), shape) == AxisOfRows(shape);
  }

  bool SlidesAlongRows() const {
    const Patching p = Patching::Of(node_.attributes, operands_[0].shape);
    const int64_t rows = AxisOfRows(operands_[0].shape);
    return rows >= p.axis && rows < p.axis + p.count();
  }

  void MixUnless(bool apart, std::string_view how) {
    if (!apart && flow_.mixing.empty()) flow_.mixing = Text(*node_.origin, " ", how);
  }

  void Inherit(const Flow& flow) {
    flow_.is_position |= flow.is_position;
    flow_.is_summed |= flow.is_summed;
    if (flow_.mixing.empty()) flow_.mixing = flow.mixing;
  }

  void RequireOneAxis(const Shape& shape) {
    const auto axes = std::ranges::count_if(shape, [&](const Dim& d) { return dims_.AreIn(d); });
    MixUnless(axes <= 1, "pairs examples with each other");
    MixUnless(axes == 0 || dims_.IsMultiple(shape[AxisOfRows(shape)]),
              "takes some of the examples, or adds to them");
  }

  // Rows that are combined must be those of the same examples.
  void Align(const Flow& flow) {
    if (!flow.rounds) return;
    MixUnless(flow_.rounds.value_or(*flow.rounds) == *flow.rounds,
              "combines the rows of different examples");
    flow_.rounds = flow.rounds;
  }

  void FollowRows() {
    if (primitive() == kDimValue) flow_.is_summed = dims_.AreIn(node_.attributes.Get<Dim>("dim"));
    if (IsControlFlow(primitive())) return FollowIntoSubgraphs();
    const auto has_rows = [&](const Type& type) { return HasRows(type); };
    if (std::ranges::none_of(operands_, has_rows)) {
      MixUnless(primitive() != kScatterAddRows || !has_rows(node_.types[0]), kMoves);
      return;
    }
    MixUnless(!dims_.AreFixedBy(node_), "needs a fixed number of examples");
    if (!std::ranges::all_of(node_.types, has_rows)) return FollowIntoSum();
    switch (primitive()) {
      case kReshape: return FollowReshape();
      case kConcat:
        if (WorksAlongRows()) return FollowConcat();
        break;
      case kNarrow:
        if (WorksAlongRows()) return FollowNarrow();
        break;
      case kWindows: MixUnless(!SlidesAlongRows(), kSlides); break;
      case kOverlapAdd: MixUnless(!WorksAlongRows(), kSlides); break;
      case kGatherRows:
        if (AxisOfRows(operands_[0].shape) == 1) return FollowOwnRows();
        break;
      case kScatterAddRows:
        if (AxisOfRows(result()) == 1) return FollowOwnRows();
        break;
      case kHostKernel:
        for (const Type& type : operands_) {
          MixUnless(!HasRows(type) || AxisOfRows(type.shape) == 0, "works along the examples");
        }
        break;
      default: break;
    }
    for (const Flow& flow : flows_) Align(flow);
  }

  void FollowIntoSum() {
    for (const Flow& flow : flows_) Align(flow);
    MixUnless(primitive() == kSum || primitive() == kBatchMatMul || primitive() == kScatterAddRows,
              "combines the examples in another way than by a sum");
    MixUnless(!flow_.is_position, kReadsPositions);
    MixUnless(IsKnown(result()), "gives a sum whose shape may differ between minibatches");
    flow_.rounds.reset();
    flow_.is_summed = true;
  }

  // Each example's elements must stay within one position of the new axis's count of examples.
  void FollowReshape() {
    if (!flows_[0].rounds) return;
    const Shape& from = operands_[0].shape;
    const int64_t axis = AxisOfRows(result());
    flow_.rounds = ExactQuotient(SizeOfAxes(from, 0, AxisOfRows(from)) * *flows_[0].rounds,
                                 SizeOfAxes(result(), 0, axis));
    MixUnless(flow_.rounds && ExactQuotient(result()[axis], *flow_.rounds), kMoves);
  }

  // The length of one round of an operand's rows.
  Dim RoundOf(size_t operand) const {
    const Shape& shape = operands_[operand].shape;
    return shape[AxisOfRows(operands_[0].shape)] / flows_[operand].rounds.value_or(1);
  }

  void FollowConcat() {
    flow_.rounds = 0;
    for (size_t i = 0; i < operands_.size(); ++i) {
      MixUnless(RoundOf(i) == RoundOf(0), kMoves);
      flow_.rounds = *flow_.rounds + flows_[i].rounds.value_or(1);
    }
  }

  void FollowNarrow() {
    if (!flows_[0].rounds) return;
    flow_.rounds = ExactQuotient(node_.attributes.Get<Dim>("count"), RoundOf(0));
    MixUnless(node_.attributes.Int("step") == 1 && flow_.rounds &&
                  ExactQuotient(node_.attributes.Get<Dim>("start"), RoundOf(0)),
              kMoves);
  }

  // As in x[arange(batch), labels].
  void FollowOwnRows() {
    MixUnless(flows_[1].is_position && flows_[0].rounds.value_or(1) == 1, kMoves);
    for (const Flow& flow : flows_) Align(flow);
    flow_.is_position = flows_[0].is_position;
  }

  void FollowIntoSubgraphs() {
    const bool maps =
        primitive() == kScan && dims_.AreIn(node_.attributes.Get<Dim>("length"));  // As in a Vmap.
    MixUnless(!maps || ScanForm(node_.attributes).carries == 0, "loops over the examples");
    for (const Flow& flow : flows_) Align(flow);
    flow_.is_position = false;
    for (const auto& [name, attribute] : node_.attributes) {
      const auto* subgraph = std::get_if<FunctionPtr>(&attribute);
      if (subgraph == nullptr) continue;
      const size_t first = operands_.size() - (*subgraph)->argument_count;
      Flows arguments(flows_.begin() + static_cast<int64_t>(first), flows_.end());
      for (size_t i = 0; i < arguments.size(); ++i) {
        const bool has_rows = HasRows((*subgraph)->nodes[i].types[0]);
        MixUnless(maps ? !has_rows : has_rows == HasRows(operands_[first + i]),
                  "does not keep the examples apart");
        arguments[i].is_summed = false;
        if (maps) arguments[i].rounds.reset();
      }
      for (const Flow& flow : dims_.Through(**subgraph, arguments)) {
        if (flow.mixing.empty()) MixUnless(!flow.is_summed, "has a sum over the examples inside");
        Inherit(flow);
        Align(flow);
      }
    }
  }

  void FollowPositions() {
    switch (primitive()) {
      case kIota:
        flow_.is_position = HasRows(node_.types[0]);
        if (flow_.is_position) flow_.rounds = 1;
        break;
      case kFoldKey: flow_.is_position = false; break;
      case kCheck: flow_.is_position = flows_[0].is_position; break;
      case kNeg:
      case kSub:
      case kDiv:
      case kRem: MixUnless(!flow_.is_position, kReadsPositions); break;
      default: break;
    }
  }

  static constexpr std::string_view kMoves = "moves elements between examples";
  static constexpr std::string_view kSlides = "slides along the examples";
  static constexpr std::string_view kReadsPositions = "depends on the order of the examples";

  const ExampleDims& dims_;
  const Node& node_;
  const std::vector<Type>& operands_;
  const Flows& flows_;
  Flow flow_;
};

bool ExampleDims::AreIn(const Dim& dim) const {
  return std::ranges::any_of(dim.Names(), [&](const auto& name) { return names_.contains(name); });
}

bool ExampleDims::AreIn(const Shape& shape) const {
  return std::ranges::any_of(shape, [&](const Dim& dim) { return AreIn(dim); });
}

bool ExampleDims::IsMultiple(const Dim& dim) const {
  if (names_.empty()) return false;
  const std::string& count = *names_.begin();
  std::map<std::string, Dim, std::less<>> all_equal;
  for (const std::string& name : names_) all_equal[name] = count;
  const Dim size = dim.Substitute(all_equal);
  return size.Bind({{count, 1}}) * count == size;
}

bool ExampleDims::AreFixedBy(const Node& node) const {
  return std::ranges::any_of(node.equalities, [&](const Equality& equality) {
    return (AreIn(equality.a) && equality.b.is_known()) ||
           (AreIn(equality.b) && equality.a.is_known());
  });
}

Flows ExampleDims::Through(const Node& node, const std::vector<Type>& operands,
                           const Flows& flows) const {
  if (node.op->primitive != kNone) {
    return {node.types.size(), Step(*this, node, operands, flows).flow()};
  }
  Builder builder(State(), ops_);
  builder.context = {.origin = node.origin, .inference = true, .inline_composites = true};
  Values arguments;
  for (const Type& type : operands) arguments.push_back(builder.AddArgument(type));
  // Every input has as many examples as the others, so none is broadcast along them.
  const bool renames =
      node.op->name == "Stretch" && AreIn(arguments[0].dim(node.attributes.Int("axis")));
  const Values results = renames ? Values{Reshape(arguments[0], node.types[0].shape)}
                                 : builder.Add(*node.op, arguments, node.attributes);
  return Through(TakeFunction(builder, static_cast<int>(operands.size()), results), flows);
}

Flows ExampleDims::Through(const Function& function, const Flows& arguments) const {
  std::vector<Flows> of_nodes;
  for (const Flow& argument : arguments) of_nodes.push_back({argument});
  const auto flows_of = [&](std::span<const ValueId> ids) {
    Flows flows;
    for (const ValueId id : ids) {
      Flow& flow = flows.emplace_back(of_nodes[id.node][id.result]);
      if (!AreIn(function.TypeOf(id).shape)) flow.rounds.reset();
    }
    return flows;
  };
  for (const Node& node : std::span(function.nodes).subspan(arguments.size())) {
    std::vector<Type> operands;
    for (const ValueId id : node.operands) operands.push_back(function.TypeOf(id));
    of_nodes.push_back(Through(node, operands, flows_of(node.operands)));
  }
  return flows_of(function.results);
}

}  // namespace pullback::internal
