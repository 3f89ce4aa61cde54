#include "codegen/c/write_c.h"

#include <algorithm>
#include <numeric>

#include "codegen/c/expand_in_own_dtype.h"
#include "codegen/c/lower.h"
#include "codegen/c/module.h"
#include "codegen/costs.h"
#include "graph/function.h"
#include "graph/stateful.h"
#include "ops/report.h"

namespace pullback::internal::codegen::c99 {
namespace {

using enum Primitive;

constexpr int64_t kMostPrimitives = 1'000'000;
constexpr int64_t kMostWeights = 1 << 25;

void RequireFitsC(const Type& type) {
  Require(type.dtype != kFloat16 && type.dtype != kBFloat16, "C99 has no ", type.dtype);
  Require(ElementCount(type.shape).size() <= kMostElements, type, " has more than ", kMostElements,
          " elements, which is the limit for C");
}

void RequireWithinLimits(const Function& function) {
  int64_t nodes = 0;
  int64_t weights = 0;
  AnyNode(function, [&](const Node& node) {
    ++nodes;
    if (node.op->primitive == kConstant || IsStateful(node.op->primitive)) {
      weights += ElementCount(node.types[0].shape).size();
    }
    Require(nodes <= kMostPrimitives, "the graph has more than ", kMostPrimitives,
            " nodes or primitives, which is the limit for C");
    Require(weights <= kMostWeights, "the weights and constants have more than ", kMostWeights,
            " elements, which is the limit for C");
    return false;
  });
}

void RequireWritable(const Node& node) {
  const OpDef& op = *node.op;
  const bool is_kernel = op.primitive == kHostKernel && !op.Has(Trait::kRecursAlongRows);
  Require(!is_kernel || op.expand_small == nullptr, op.name,
          " cannot be written as C at this size");
  Require(!is_kernel && op.primitive != kPolygamma, op.name, " cannot be written as C");
  Require(op.primitive != kScan || ScanForm(node.attributes).length.size() <= kMostElements,
          "it has more than ", kMostElements, " steps, which is the limit for C");
  std::ranges::for_each(node.types, RequireFitsC);
}

Function PrimitivesOf(Source source, const DimBindings& dims) {
  RequireWithinLimits(source.function);
  source.function = Expand(source.function, dims, source.ops, kMostPrimitives);
  RequireWithinLimits(source.function);
  source.function = ExpandInOwnDType(WithoutReports(source.function, source.ops), source.ops);
  Function function = Optimize(source, dims, {.small = true});
  RequireWithinLimits(function);
  AnyNode(function, [](const Node& node) {
    Within([&] { return node.origin->ToString(); }, [&] { RequireWritable(node); });
    return false;
  });
  return function;
}

// The state that does change. Outside training, BatchNorm only stores its statistics again.
std::vector<int> DropIdleUpdates(const Signature& signature, Function& function) {
  std::vector<int> updated;
  size_t kept = signature.outputs.size();
  for (size_t i = kept; const int index : signature.updated) {
    const ValueId next = function.results[i++];
    const Node& node = function.nodes[next.node];
    if (IsStateful(node.op->primitive) && LeafName(node) == signature.state[index].name) continue;
    function.results[kept++] = next;
    updated.push_back(index);
  }
  function.results.resize(kept);
  return updated;
}

Ports DeclarePorts(const Export& program, const Function& function, StateStore& store,
                   Storage& storage) {
  const auto add = [&](Variable::Kind kind, const std::string& name, Type type,
                       TensorPtr values = nullptr) {
    type.shape = Bind(type.shape, program.dims);
    Within(Text("\"", name, "\""), [&] { RequireFitsC(type); });
    return storage.Add({kind, name, type.dtype, ToExtents(type.shape), std::move(values)});
  };
  const Signature& signature = program.signature;
  Ports ports;
  for (const NamedType& input : signature.inputs) {
    ports.inputs[input.name] = add(Variable::kInput, input.name, input.type);
  }
  for (size_t i = 0; const std::string& name : program.output_names) {
    ports.results.push_back(add(Variable::kOutput, name, signature.outputs[i++]));
  }
  const auto values_of = [&](const std::string& name) {
    const Tensor& stored = store.At(name);
    return store.narrow.contains(name) ? std::make_shared<const Tensor>(stored.Cast(kFloat32))
                                       : TensorPtr(TensorPtr(), &stored);
  };
  for (const int index : signature.updated) {
    const NamedType& tensor = signature.state[index];
    ports.state[tensor.name] =
        add(Variable::kState, tensor.name, tensor.type, values_of(tensor.name));
    ports.results.push_back(add(Variable::kNextState, tensor.name, tensor.type));
  }
  for (const NamedType& tensor : signature.state) {
    if (ports.state.contains(tensor.name)) continue;
    ports.state[tensor.name] =
        add(Variable::kConstant, tensor.name, tensor.type, values_of(tensor.name));
  }
  if (!AnyNode(function, [](const Node& node) { return node.op->primitive == kRandomKey; })) {
    return ports;
  }
  const auto add_number = [&](const char* name, int64_t value) {
    const auto first = std::make_shared<const Tensor>(Tensor::Scalar(value));
    const BufferPtr now = storage.Add({Variable::kState, name, kInt64, {}, first, false});
    return std::pair(now, storage.Add({Variable::kNextState, name, kInt64, {}, nullptr, false}));
  };
  ports.generator.emplace();
  std::tie(ports.generator->seed, ports.next_generator.seed) =
      add_number("seed", static_cast<int64_t>(store.seed));
  std::tie(ports.generator->step, ports.next_generator.step) = add_number("step", store.step);
  return ports;
}

double CostOf(const Code& code) {
  const std::vector<double> costs = EstimateCosts(code);
  return std::reduce(costs.begin(), costs.end());
}

}  // namespace

Files WriteC(Export program, StateStore& store) {
  // Hopeful code needs a second function beside it, for which a small gain does not pay.
  constexpr double kLeastGainOfHope = 1.15;
  Function function = PrimitivesOf(std::move(program.source), program.dims);
  program.signature.updated = DropIdleUpdates(program.signature, function);
  Storage storage;
  const Ports ports = DeclarePorts(program, function, store, storage);
  Module module = {.stem = program.stem, .code = Lower(function, ports, Style::kHopeful, storage)};
  if (module.code.is_hopeful) {
    Code careful = Lower(function, ports, Style::kCareful, storage);
    if (CostOf(careful) < kLeastGainOfHope * CostOf(module.code)) {
      module.code = std::move(careful);
    } else {
      module.careful = Lower(function, ports, Style::kCompact, storage);
    }
  }
  module.variables = storage.variables();
  return PrintModule(module);
}

}  // namespace pullback::internal::codegen::c99
