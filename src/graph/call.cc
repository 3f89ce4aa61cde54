#include "pullback/call.h"

#include "absl/container/flat_hash_map.h"
#include "base/error.h"
#include "graph/apply.h"
#include "graph/function.h"
#include "graph/stateful.h"

namespace pullback {
namespace internal {
namespace {

class Inliner {
 public:
  Inliner(Builder& caller, const Graph& callee, const CallOptions& options)
      : caller_(caller), callee_(callee), options_(options), first_stream_(caller.stream_count()) {
    caller.ReserveStreams(first_stream_ + callee.builder().stream_count());
  }

  Values Run(const std::vector<NamedValue>& arguments, const std::vector<std::string>& results) {
    Values cuts;
    Values given;
    for (const auto& [name, value] : arguments) {
      caller_.RequireOwn(value);
      cuts.push_back(Unwrap(callee_.Find(name)));
      given.push_back(value);
      BindNames(cuts.back(), value);
    }
    for (size_t i = 0; i < cuts.size(); ++i) RequireFit(arguments[i], cuts[i]);
    Values wanted;
    for (const std::string& name : results) wanted.push_back(Unwrap(callee_.Find(name)));
    return Replay(
        caller_, ExtractFunction(callee_.builder(), wanted, cuts), given,
        [&](const Node& node, const Values& operands) { return AddNode(caller_, node, operands); });
  }

 private:
  void BindNames(Value cut, Value given) {
    for (size_t axis = 0; axis < std::min(cut.shape().size(), given.shape().size()); ++axis) {
      if (cut.shape()[axis].is_name()) {
        dims_.emplace(cut.shape()[axis].ToString(), given.shape()[axis]);
      }
    }
  }

  void RequireFit(const NamedValue& argument, Value cut) const {
    Type expected = TypeOf(cut);
    for (Dim& dim : expected.shape) dim = dim.Substitute(dims_);
    const auto may_match = [](const Dim& a, const Dim& b) { return a == b || !(a - b).is_known(); };
    Require(argument.value.dtype() == expected.dtype &&
                std::ranges::equal(argument.value.shape(), expected.shape, may_match),
            "the argument \"", argument.name, "\" must be ", expected, ", not ",
            TypeOf(argument.value));
  }

  Values AddNode(Builder& builder, const Node& node, const Values& operands) {
    Require(node.op->primitive != Primitive::kInput, "the call has no argument for it");
    if (IsStateful(node.op->primitive)) return {AddState(node)};
    if (IsUpdate(node) && caller_.context.inference) return {operands[0]};
    Attributes attributes = MapSubgraphs(
        MapDims(node.attributes, [&](const Dim& dim) { return dim.Substitute(dims_); }),
        [&](const Function& subgraph) {
          return Rewrite(
              subgraph, caller_.ops(),
              [&](Builder& inner, const Node& n, const Values& x) { return AddNode(inner, n, x); });
        });
    if (attributes.Has("stream") && attributes.Int("stream") >= 0) {
      attributes.Set("stream", attributes.Int("stream") + first_stream_);
    }
    const Override pinned(builder.context.inference, caller_.context.inference);
    return builder.Add(caller_.ops()->At(node.op->name), operands, attributes);
  }

  Value AddState(const Node& leaf) {
    const std::string name =
        options_.clone_parameters ? caller_.Scoped(LeafName(leaf)) : LeafName(leaf);
    if (!options_.clone_parameters) {
      Require(
          &caller_.state().store() == &callee_.state().store(),
          "to share it, construct the caller as Graph(callee.state()); or set clone_parameters");
      if (const auto known = caller_.names().find(name); known != caller_.names().end()) {
        const Value earlier(&caller_, known->second);
        if (IsStateful(NodeOf(earlier).op->primitive)) return earlier;
      }
    }
    Tensor value;
    if (const State source = callee_.state(); options_.clone_parameters) {
      value = Unwrap(source.Get(LeafName(leaf))).Cast(Unwrap(source.StorageOf(LeafName(leaf))));
    }
    return AddStateful(caller_, leaf.op->name, name, leaf.types[0],
                       [&] { return std::move(value); });
  }

  Builder& caller_;
  const Graph& callee_;
  const CallOptions& options_;
  int64_t first_stream_;
  std::map<std::string, Dim, std::less<>> dims_;
};

}  // namespace
}  // namespace internal

Values CallGraph(Graph& caller, const Graph& callee, const std::vector<NamedValue>& arguments,
                 const std::vector<std::string>& results, const CallOptions& options,
                 std::source_location where) {
  return Build(&caller.builder(), {"CallGraph", where}, results.size(),
               [&](internal::Builder& builder) {
                 return internal::Inliner(builder, callee, options).Run(arguments, results);
               });
}

}  // namespace pullback
