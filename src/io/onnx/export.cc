// A graph is exported as its primitives, so every op and every derivative has an ONNX form. Only
// convolutions stay whole, since runtimes have kernels for them.
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "graph/control_flow.h"
#include "graph/function.h"
#include "graph/state_store.h"
#include "graph/stateful.h"
#include "io/onnx/onnx.h"
#include "io/onnx/operator.h"
#include "io/onnx/writer.h"
#include "ops/array/reduction.h"
#include "ops/array/windows.h"
#include "ops/nn/sliding.h"

namespace pullback::internal {
namespace {

using Name = OnnxWriter::Name;
using Names = OnnxWriter::Names;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Function ForInference(const Function& function, const std::shared_ptr<const OpRegistry>& ops) {
  return Rewrite(function, ops, [&](Builder& builder, const Node& node, const Values& operands) {
    builder.context.inference = true;
    builder.context.inline_composites = node.op->name != "Conv" || node.attributes.Bool("pad_same");
    // The form that runtimes recognise.
    if (node.op->name == "Gelu") {
      return Values{operands[0] * (Erf(operands[0] / std::numbers::sqrt2) + 1) * 0.5};
    }
    return builder.Add(*node.op, operands,
                       MapSubgraphs(node.attributes, [&](const Function& subgraph) {
                         return ForInference(subgraph, ops);
                       }));
  });
}

// ONNX has no checks, so what only they read is not needed.
Function WithoutChecks(Function function) {
  const auto pass_over = [&](std::span<ValueId> ids) {
    for (ValueId& id : ids) {
      const Node& node = function.nodes[id.node];
      if (node.op->primitive == Primitive::kCheck) id = node.operands[0];
    }
  };
  for (Node& node : function.nodes) pass_over(node.operands);
  pass_over(function.results);
  RemoveDeadNodes(function);
  return function;
}

bool IsReciprocal(const Function& function, const Node& node) {
  if (node.op->primitive != Primitive::kDiv || !IsFloat(node.types[0].dtype)) return false;
  const Node& top = function.nodes[node.operands[0].node];
  return top.op->primitive == Primitive::kConstant && top.types[0].shape.empty() &&
         top.attributes.Get<TensorPtr>("value")->item() == 1;
}

Names Part(const Names& names, size_t first, size_t end) {
  return {names.begin() + first, names.begin() + end};
}

Names Joined(Names front, const Names& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

class Exporter {
 public:
  Exporter(OnnxWriter& out, const StateStore& store) : out_(out), store_(store) {}

  Names Run(const Function& function, const Names& arguments) {
    std::vector<Names> names;
    for (const Name& argument : arguments) names.push_back({argument});
    for (const Node& node : std::span(function.nodes).subspan(arguments.size())) {
      Use use = {node, node.attributes, node.types[0]};
      for (const ValueId id : node.operands) {
        use.x.push_back(names[id.node][id.result]);
        use.types.push_back(function.TypeOf(id));
      }
      // ONNX Runtime's optimizer breaks a product of two quotients if one is written as 1 / x.
      if (IsReciprocal(function, node)) {
        names.push_back({Op("Reciprocal", {use.x[1]})});
        continue;
      }
      names.push_back(Within([&] { return node.origin->ToString(); }, [&] { return Export(use); }));
    }
    Names results;
    for (const ValueId id : function.results) results.push_back(names[id.node][id.result]);
    return results;
  }

 private:
  struct Use {
    int64_t axis() const { return NormalizeAxis(attributes.Int("axis"), types[0].shape); }
    const Dim& dim(const char* name) const { return attributes.Get<Dim>(name); }

    const Node& node;
    const Attributes& attributes;
    const Type& result;
    Names x = {};
    std::vector<Type> types = {};
  };

  static auto With(const std::string& name, const auto& value) {
    return OnnxWriter::Attribute(name, value);
  }
  Name Op(const std::string& op, const Names& inputs,
          const std::vector<onnx::AttributeProto>& attributes = {}) {
    return out_.Op(op, inputs, attributes);
  }
  Name Reshaped(const Name& x, const Shape& shape) {
    return Op("Reshape", {x, out_.Sizes(shape)}, {With("allowzero", 1)});
  }
  Name Expanded(const Name& x, const Shape& shape) { return Op("Expand", {x, out_.Sizes(shape)}); }
  Name Positions(const Dim& start, const Dim& count, int64_t step) {
    // ONNX Runtime's optimizer gets the length of a descending Range wrong.
    const Name counted = Op("Range", {out_.Size(0), out_.Size(count), out_.Size(1)});
    return start == 0 && step == 1
               ? counted
               : Op("Add", {Op("Mul", {counted, out_.Size(step)}), out_.Size(start)});
  }

  Names Export(const Use& u) {
    const Primitive primitive = u.node.op->primitive;
    if (primitive == Primitive::kScan) return ExportScan(u);
    if (primitive == Primitive::kWhile) return ExportWhile(u);
    if (primitive == Primitive::kCond) return ExportCond(u);
    if (u.node.op->name == "RankRows") {
      return {out_.Ops("TopK", {u.x[0], out_.Sizes({u.dim("count")})}, 2,
                       {With("largest", int64_t{u.attributes.Bool("descending")})})[1],
              ""};
    }
    if (u.node.op->name == "RecurRows" && u.x.size() == 1) {
      return {Op("CumSum", {u.x[0], out_.Size(1)},
                 {With("reverse", int64_t{u.attributes.Bool("reverse")})})};
    }
    if (u.node.op->name == "Conv") return {ExportConv(u)};
    if (u.node.op->name == "Report") return {u.x[0]};
    return {IsElementwise(primitive) || IsReduction(primitive) ? OnNumbers(u) : Structural(u)};
  }

  [[noreturn]] static void Refuse(const Use& u) {
    Fail("it needs the primitive ", u.node.op->name, ", which ONNX has no form of");
  }

  // Few of ONNX's operators take bools, so those are computed as integers.
  Name OnNumbers(Use u) {
    const Primitive primitive = u.node.op->primitive;
    if (primitive == Primitive::kCheck || primitive == Primitive::kBarrier) return u.x[0];
    if (primitive == Primitive::kCast) return Saturated(u.x[0], u.types[0].dtype, u.result.dtype);
    const bool bools = u.types.back().dtype == kBool;
    for (size_t i = primitive == Primitive::kWhere ? 1 : 0; bools && i < u.x.size(); ++i) {
      u.x[i] = out_.Cast(u.x[i], kInt32);
    }
    const Name result = IsReduction(primitive) ? Reduced(u) : Elementwise(u);
    return bools ? out_.Cast(result, kBool) : result;
  }

  // ONNX's casts to an integer wrap, or leave undefined what does not fit.
  Name Saturated(Name x, DType from, DType to) {
    const bool fits = from == kBool || from == to ||
                      (IsInteger(from) && to != kUint8 && SizeOf(from) < SizeOf(to));
    if (!IsInteger(to) || fits) return out_.Cast(x, to);
    const DType wide = IsFloat(from) ? kFloat64 : kInt64;
    const auto number = [&](double value) { return out_.Scalar(value, wide); };
    const double end = std::ldexp(1, static_cast<int>(8 * SizeOf(to)) - (to == kUint8 ? 0 : 1));
    const Name lowest = number(to == kUint8 ? 0 : -end);
    x = out_.Cast(x, wide);
    if (IsFloat(from)) x = Op("Where", {Op("IsNaN", {x}), number(0), x});
    x = Op("Where", {Op("Less", {x, lowest}), lowest, x});
    // No float64 is the largest int64, so that is chosen among integers.
    const Name within = Op("Less", {x, number(end)});
    const Name whole = out_.Cast(Op("Where", {within, x, number(0)}), kInt64);
    return out_.Cast(Op("Where", {within, whole, out_.Scalar(end - 1, kInt64)}), to);
  }

  Name Reduced(const Use& u) {
    const Ints axes = Reduction(u.types[0].shape, u.attributes).options().axes;
    const auto reduce = [&](const std::string& op, const Name& x) {
      return Op("Reduce" + op, {x, out_.Sizes({axes.begin(), axes.end()})},
                {With("keepdims", int64_t{u.attributes.Bool("keep_dims")})});
    };
    const Name& x = u.x[0];
    const Primitive primitive = u.node.op->primitive;
    if (primitive == Primitive::kProd) return reduce("Prod", x);
    const bool selects = primitive == Primitive::kMax || primitive == Primitive::kMin;
    if (!selects || !IsFloat(u.result.dtype)) return reduce(u.node.op->name, x);
    // Runtimes pass over NaN when they select.
    const Name nan_or_zero = Op("Where", {Op("IsNaN", {x}), x, out_.Scalar(0, u.result.dtype)});
    return Op("Sub", {reduce(u.node.op->name, x), reduce("Sum", nan_or_zero)});
  }

  Name Elementwise(const Use& u) {
    using enum Primitive;
    const Name& x = u.x[0];
    const Name& y = u.x.back();
    const auto number = [&](double value) { return out_.Scalar(value, u.types[0].dtype); };
    const auto is = [&](const char* comparison, const Name& a, double value) {
      return Op(comparison, {a, number(value)});
    };
    switch (u.node.op->primitive) {
      case kRoundEven: return Op("Round", u.x);
      case kMaximum: return Op("Max", u.x);
      case kMinimum: return Op("Min", u.x);
      case kLessEqual: return Op("LessOrEqual", u.x);
      case kNotEqual: return Op("Not", {Op("Equal", u.x)});
      case kRem: return Op("Mod", u.x, {With("fmod", 1)});
      case kTrunc: return Op("Where", {is("Less", x, 0), Op("Ceil", u.x), Op("Floor", u.x)});
      case kErfc: return Erfc(x, u.result.dtype);
      case kExpm1:
        return Op("Mul", {Op("Tanh", {is("Mul", x, 0.5)}), is("Add", Op("Exp", u.x), 1)});
      case kMulOrZero:
        return Op("Where",
                  {Op("Or", {is("Equal", x, 0), is("Equal", y, 0)}), number(0), Op("Mul", u.x)});
      case kLog1p: {
        const Name sum = is("Add", x, 1);
        const Name as_it_is = Op("Or", {is("Equal", sum, 1), is("Equal", sum, kInfinity)});
        return Op("Where",
                  {as_it_is, x, Op("Mul", {Op("Log", {sum}), Op("Div", {x, is("Sub", sum, 1)})})});
      }
      case kAtan2: return Atan2(x, y, u.result.dtype);
      case kLgamma:
      case kPolygamma:
      case kFoldKey: Refuse(u);
      default: return Op(u.node.op->name, u.x);
    }
  }

  Name Atan2(const Name& y, const Name& x, DType dtype) {
    const auto number = [&](double value) { return out_.Scalar(value, dtype); };
    const auto is_negative = [&](const Name& a) {  // As −0 is.
      return Op("Less", {Op("Add", {a, Op("Div", {number(1), a})}), number(0)});
    };
    const auto sign = [&](const Name& a) {
      return Op("Where", {is_negative(a), number(-1), number(1)});
    };
    // Of equal magnitudes, 0 / 0 and ∞ / ∞ are not numbers.
    const Name slope =
        Op("Where", {Op("Equal", {Op("Abs", {y}), Op("Abs", {x})}),
                     Op("Where", {Op("Equal", {y, number(0)}), y, Op("Mul", {sign(y), sign(x)})}),
                     Op("Div", {y, x})});
    const Name turn =
        Op("Where", {is_negative(x), Op("Mul", {sign(y), number(std::numbers::pi)}), number(0)});
    return Op("Add", {Op("Atan", {slope}), turn});
  }

  // 1 − erf cancels in the tail, so Laplace's continued fraction takes over there.
  Name Erfc(const Name& x, DType dtype) {
    const auto number = [&](double value) { return out_.Scalar(value, dtype); };
    Name fraction = x;
    for (int k = dtype == kFloat64 ? 60 : 14; k > 0; --k) {
      fraction = Op("Add", {x, Op("Div", {number(k / 2.0), fraction})});
    }
    const Name tail = Op("Div", {Op("Exp", {Op("Neg", {Op("Mul", {x, x})})}),
                                 Op("Mul", {fraction, number(std::sqrt(std::numbers::pi))})});
    return Op("Where",
              {Op("Greater", {x, number(2)}), tail, Op("Sub", {number(1), Op("Erf", {x})})});
  }

  // [windows, size].
  Name WindowPositions(const Dim& windows, const Dim& size, const WindowOptions& options) {
    const Name starts = Op("Unsqueeze", {Positions(0, windows, options.step), out_.Sizes({1})});
    return Op("Add", {starts, Positions(0, size, options.dilation)});
  }

  // Each gather leaves a window's axis right after its positions.
  Name Patched(const Use& u) {
    const Patching p = Patching::Of(u.attributes, u.types[0].shape);
    Name x = u.x[0];
    Ints order(u.result.shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = 0; i < p.count(); ++i) {
      const int64_t axis = p.axis + 2 * i;
      x = Op("Gather", {x, WindowPositions(u.result.shape[p.axis + i], p.sizes[i], p.options[i])},
             {With("axis", axis)});
      order[p.axis + i] = axis;
      order[p.axis + p.count() + i] = axis + 1;
    }
    return p.count() > 1 ? Op("Transpose", {x}, {With("perm", order)}) : x;
  }

  // `indices` broadcasts to the updates, which have `shape`.
  Name ScatterAdded(const Use& u, const Name& updates, const Name& indices, const Shape& shape,
                    int64_t axis) {
    const DType dtype = u.result.dtype;
    return Op("ScatterElements",
              {Expanded(out_.Scalar(0, dtype), u.result.shape), Expanded(indices, shape), updates},
              {With("axis", axis), With("reduction", std::string("add"))});
  }

  Name OverlapAdded(const Use& u) {
    const Shape& windowed = u.types[0].shape;
    const Dim count = windowed[u.axis()] * windowed[u.axis() + 1];
    const Shape flat = Replaced(u.result.shape, u.axis(), {count});
    const Name positions =
        WindowPositions(windowed[u.axis()], windowed[u.axis() + 1],
                        {u.attributes.Int("step"), u.attributes.Int("dilation")});
    return ScatterAdded(u, Reshaped(u.x[0], flat),
                        Reshaped(positions, Replaced(Shape(flat.size(), 1), u.axis(), {count})),
                        flat, u.axis());
  }

  Name Narrowed(const Use& u) {
    const int64_t step = u.attributes.Int("step");
    if (step < 0) {
      return Op("Gather", {u.x[0], Positions(u.dim("start"), u.dim("count"), step)},
                {With("axis", u.axis())});
    }
    return Op("Slice", {u.x[0], out_.Sizes({u.dim("start")}),
                        out_.Sizes({u.dim("start") + u.dim("count") * step}),
                        out_.Sizes({u.axis()}), out_.Sizes({step})});
  }

  Name Stored(const Name& name) {
    return store_.narrow.contains(name) ? out_.Cast(name, kFloat32) : name;
  }

  Name Structural(const Use& u) {
    using enum Primitive;
    const auto index_column = [&] { return Op("Unsqueeze", {u.x[1], out_.Sizes({2})}); };
    switch (u.node.op->primitive) {
      case kInput: return LeafName(u.node);
      case kParameter:
      case kVariable: return Stored(LeafName(u.node));
      case kConstant: return out_.Constant(u.attributes.Get<TensorPtr>("value"));
      case kDimValue: return out_.Cast(out_.Size(u.dim("dim")), u.result.dtype);
      case kIsTraining: return out_.Scalar(0, kBool);
      case kIota: return out_.Cast(Positions(0, u.dim("size"), 1), u.result.dtype);
      case kReshape: return Reshaped(u.x[0], u.result.shape);
      case kBroadcast: return Expanded(u.x[0], u.result.shape);
      case kTranspose:
        return u.result.shape.empty()
                   ? u.x[0]
                   : Op("Transpose", u.x,
                        {With("perm", PermutationOf(u.attributes, u.result.shape))});
      case kNarrow: return Narrowed(u);
      case kWindows: return Patched(u);
      case kOverlapAdd: return OverlapAdded(u);
      case kConcat: return Op("Concat", u.x, {With("axis", u.axis())});
      case kBatchMatMul: return Op("MatMul", u.x);
      case kGatherRows:
        return Op("GatherElements", {u.x[0], Expanded(index_column(), u.result.shape)},
                  {With("axis", 1)});
      case kScatterAddRows: return ScatterAdded(u, u.x[0], index_column(), u.types[0].shape, 1);
      case kRandomKey: Fail("ONNX cannot make the same random draws");
      default: Refuse(u);
    }
  }

  Name ExportConv(const Use& u) {
    const int64_t spatial = std::ssize(u.result.shape) - 2;
    const auto per_axis = [&](const char* name, const Ints& fallback) {
      const Ints& given =
          u.attributes.Get<Ints>(name).empty() ? fallback : u.attributes.Get<Ints>(name);
      return given.size() == 1 ? Ints(spatial, given[0]) : given;
    };
    const auto moved = [&](const Name& x, std::initializer_list<Ints> parts) {
      Ints permutation;
      for (const Ints& part : parts) {
        permutation.insert(permutation.end(), part.begin(), part.end());
      }
      return Op("Transpose", {x}, {With("perm", permutation)});
    };
    Ints pads = per_axis("pad_before", {0});
    std::ranges::copy(per_axis("pad_after", pads), std::back_inserter(pads));
    const Name y =
        Op("Conv",
           {moved(u.x[0], {{0, spatial + 1}, AxesFrom(1, spatial + 1)}),
            moved(u.x[1], {{spatial + 1, spatial}, AxesFrom(0, spatial)})},
           {With("strides", per_axis("stride", {1})), With("dilations", per_axis("dilation", {1})),
            With("pads", pads), With("group", u.attributes.Int("groups"))});
    return moved(y, {{0}, AxesFrom(2, spatial + 2), {1}});
  }

  Names ExportCond(const Use& u) {
    const auto branch = [&](const std::string& name) {
      const Function& body = *u.attributes.Get<FunctionPtr>(name);
      return out_.Subgraph(name + "_branch", {}, ResultTypes(body),
                           [&](const Names&) { return Run(body, Part(u.x, 1, u.x.size())); });
    };
    return out_.Ops("If", {u.x[0]}, u.node.types.size(), {branch("then"), branch("else")});
  }

  // `step` maps the iteration and the carries to whether to go on, and then the results of `body`.
  Names Loop(const Use& u, const Function& body, size_t carries, const Names& limits,
             const std::function<Names(const Name&, const Names&)>& step) {
    std::vector<Type> arguments = {{kInt64}, {kBool}};
    arguments.insert(arguments.end(), u.types.begin(), u.types.begin() + carries);
    std::vector<Type> results = ResultTypes(body);
    results.insert(results.begin(), {kBool});
    const auto subgraph = out_.Subgraph("body", arguments, results, [&](const Names& given) {
      return step(given[0], Part(given, 2, given.size()));
    });
    return out_.Ops("Loop", Joined(limits, Part(u.x, 0, carries)), u.node.types.size(), {subgraph});
  }

  Names ExportScan(const Use& u) {
    const ScanForm scan(u.attributes);
    Names results =
        Loop(u, *scan.body, scan.carries, {out_.Size(scan.length), out_.Scalar(1, kBool)},
             [&](const Name& iteration, const Names& carries) {
               const Name position =
                   scan.reverse ? Op("Sub", {out_.Size(scan.length - 1), iteration}) : iteration;
               Names arguments = Joined(carries, Part(u.x, scan.carries, u.x.size()));
               for (Name& sequence : std::span(arguments).subspan(scan.carries, scan.sequences)) {
                 sequence = Op("Gather", {sequence, position});
               }
               return Joined({out_.Scalar(1, kBool)}, Run(*scan.body, arguments));
             });
    for (size_t i = scan.carries; i < results.size(); ++i) {
      results[i] = Reshaped(results[i], u.node.types[i].shape);
      if (scan.reverse) {
        results[i] = Op("Gather", {results[i], Positions(scan.length - 1, scan.length, -1)});
      }
    }
    return results;
  }

  Names ExportWhile(const Use& u) {
    const WhileForm loop(u.attributes);
    const Names captures = Part(u.x, u.node.types.size(), u.x.size());
    return Loop(u, *loop.body, u.node.types.size(), {"", Run(*loop.condition, u.x)[0]},
                [&](const Name&, const Names& carries) {
                  const Names next = Run(*loop.body, Joined(carries, captures));
                  return Joined(Run(*loop.condition, Joined(next, captures)), next);
                });
  }

  OnnxWriter& out_;
  const StateStore& store_;
};

}  // namespace

void ExportOnnx(const Graph& graph, const std::filesystem::path& path) {
  const Builder& builder = graph.builder();
  Require(!builder.outputs().empty(), "the graph declares no outputs");
  Values outputs;
  std::set<Name> taken;
  for (const auto& [name, id] : builder.names()) taken.insert(name);
  for (const auto& [name, value] : builder.outputs()) {
    outputs.push_back(value);
    taken.insert(name);
  }
  const Function function =
      WithoutChecks(ForInference(ExtractFunction(builder, outputs), builder.ops()));

  OnnxWriter out(taken);
  std::set<Name> read;
  for (const Node& node : function.nodes) {
    if (node.op->primitive == Primitive::kInput) read.insert(LeafName(node));
  }
  std::set<Name> leaves;
  for (const auto& [name, value] : graph.inputs()) {
    out.Input(*leaves.insert(name).first, TypeOf(value), read.contains(name));
  }
  StateStore& store = builder.state().store();
  const auto lock = store.LockToRead();
  for (const Node& node : function.nodes) {
    if (IsStateful(node.op->primitive)) {
      out.Initializer(
          *leaves.insert(LeafName(node)).first, store.At(LeafName(node)),
          node.op->primitive == Primitive::kParameter ? Role::kParameter : Role::kVariable);
    }
  }
  const Names results = Exporter(out, store).Run(function, {});
  for (size_t i = 0; const auto& [name, value] : builder.outputs()) {
    Require(name == results[i] || !leaves.contains(name), "in ONNX the output \"", name,
            "\" cannot share its name with an input or a parameter");
    out.Output(name, results[i++], TypeOf(value));
  }
  std::move(out).Save(path);
}

}  // namespace pullback::internal
