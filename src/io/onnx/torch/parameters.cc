// The optimizer merges equal initializers, computes what depends only on them, and drops a bias of
// zeros. Each call still names the parameters and buffers that it was given.
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "io/onnx/torch/torch.h"

namespace pullback::internal {
namespace {

using Layout = StoredArray::Layout;

// Whether a value of this name holds each element of its operands at most once, and unchanged.
bool Rearranges(const std::string& name) {
  return IsAmong(StemOf(name), {"_to_copy",   "_unsafe_view",
                                "alias",      "cat",
                                "chunk",      "clone",
                                "contiguous", "flatten",
                                "getitem",    "numpy_t",
                                "permute",    "reshape",
                                "select",     "slice",
                                "split",      "split_with_sizes",
                                "squeeze",    "t",
                                "to",         "transpose",
                                "type_as",    "unsqueeze",
                                "view"});
}

// Whether the steps within a call of this operator only rearrange its weights.
bool RearrangesWeights(const std::string& op) {
  return op.starts_with("conv") ||
         IsAmong(op, {"group_norm", "gru", "linear", "lstm", "matmul", "prelu"});
}

// How a call lays out the parameter that one of its nodes reads.
Layout LayoutAt(const FxCall& call, const NodeInput& input, const onnx::TensorProto& data) {
  if (input.slot != 1) return Layout::kSame;
  if (call.op == "linear" && input.node->op_type() == "MatMul" && data.dims_size() == 2) {
    return Layout::kTransposed;
  }
  const bool per_channel = IsAmong(call.op, {"group_norm", "prelu"}) && data.dims_size() > 1;
  return per_channel ? Layout::kFromVector : Layout::kSame;
}

// Indexing moves the indexed axes to the front, and is folded even if they are there already.
bool FoldsToItself(const FxCall& call, const NodeInput& input) {
  return call.op == "index" && input.node->op_type() == "GatherND" && input.slot == 0 &&
         std::ranges::count(call.arguments, "None") == 0;
}

int64_t IntAttribute(const onnx::NodeProto& node, const std::string& name, int64_t fallback) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? fallback : found->i();
}

class Restorer {
 public:
  Restorer(onnx::GraphProto& graph, const FxGraph& fx, StoredArrays& arrays)
      : graph_(graph), fx_(fx), arrays_(arrays) {
    for (const auto& [placeholder, attribute] : fx.attributes) {
      by_name_[attribute.name] = &attribute;
    }
    for (const FxCall& call : fx.calls) {
      for (const FxAttribute* attribute : AttributesOf(call)) named_.insert(attribute->name);
    }
  }

  std::set<NodeInput> Run() {
    for (StoredArray& array : arrays_.all()) {
      if (arrays_.Find(array.value) != nullptr) array.role = RoleOf(array);
    }
    for (const FxCall& call : fx_.calls) {
      RestoreZeroBias(call);
      RestoreInputs(call);
    }
    DropUnreadFolds();
    RefuseSplitParameters();
    return restored_;
  }

 private:
  std::vector<const FxAttribute*> AttributesOf(const FxCall& call) const {
    std::vector<const FxAttribute*> given;
    for (const std::string& name : call.tensors) {
      if (const FxAttribute* attribute = fx_.AttributeNamed(name)) given.push_back(attribute);
    }
    return given;
  }

  const std::set<std::string>& FoldedFrom(const StoredArray& array) const {
    const auto found = fx_.folded_from.find(array.name);
    return found == fx_.folded_from.end() ? nothing_ : found->second;
  }

  std::vector<std::string> ParametersFoldedInto(const StoredArray& array) const {
    std::vector<std::string> names;
    for (const std::string& source : FoldedFrom(array)) {
      if (by_name_.contains(source) && by_name_.at(source)->role == Role::kParameter) {
        names.push_back(source);
      }
    }
    return names;
  }

  Role RoleOf(const StoredArray& array) const {
    if (by_name_.contains(array.name)) return by_name_.at(array.name)->role;
    return ParametersFoldedInto(array).empty() ? Role::kConstant : Role::kParameter;
  }

  void RestoreZeroBias(const FxCall& call) {
    constexpr int64_t kLongestBias = 1 << 24;
    onnx::NodeProto& node = *call.nodes.back();
    const std::string& op = node.op_type();
    const FxAttribute* bias = fx_.AttributeNamed(call.Argument(call.op == "addmm" ? 0 : 2));
    if (bias == nullptr || node.input_size() != 2 || call.IsBatchNorm() ||
        !IsAmong(op, {"Gemm", "Conv", "ConvTranspose"})) {
      return;
    }
    const StoredArray* weights = arrays_.Find(node.input(1));
    if (weights == nullptr || weights->data->dims_size() < 2) return;
    const bool outputs_first = op == "Conv" || IntAttribute(node, "transB", 0) != 0;
    const Dim length = Dim(weights->data->dims(outputs_first ? 0 : 1)) *
                       (op == "ConvTranspose" ? IntAttribute(node, "group", 1) : 1);
    if (length.size() < 0 || length.size() > kLongestBias) return;
    onnx::TensorProto& zeros = *graph_.add_initializer();
    zeros.set_name(arrays_.NewName(bias->name + "/zeros"));
    zeros.set_data_type(weights->data->data_type());
    zeros.add_dims(length.size());
    zeros.mutable_raw_data()->resize(length.size() * SizeOf(FromOnnx(zeros.data_type())));
    node.add_input(arrays_.Add({zeros.name(), &zeros, Role::kConstant, zeros.name()}).value);
    replaced_.insert(zeros.name());
  }

  void RestoreInputs(const FxCall& call) {
    std::vector<const FxAttribute*> given = AttributesOf(call);
    if (call.op == "addmm" && !given.empty() && given[0] == fx_.AttributeNamed(call.Argument(0))) {
      std::ranges::rotate(given, given.begin() + 1);  // Gemm takes the bias last.
    }
    std::vector<NodeInput> inputs = fx_.InputsOf(call);
    std::erase_if(inputs, [&](const NodeInput& input) { return !arrays_.Find(input.value()); });
    if (call.IsBatchNorm() &&
        IsAmong(call.nodes.back()->op_type(), {"Gemm", "Conv", "ConvTranspose"})) {
      return RefuseFused(inputs, given);
    }
    // Folded arrays that belong to this call stay as they are.
    std::erase_if(inputs, [&](const NodeInput& input) { return KeepFolded(call, input, given); });
    if (call.op == "group_norm") {
      // Its InstanceNormalization has ones and zeros of its own.
      std::erase_if(inputs, [&](const NodeInput& input) {
        const bool is_literal = input.node->op_type() == "InstanceNormalization";
        if (is_literal) MakeLiteral(input);
        return is_literal;
      });
    }
    Pair(call, inputs, given);
    for (const NodeInput& input : inputs) {
      if (IsLiteral(call, input)) MakeLiteral(input);
    }
  }

  void RefuseFused(const std::vector<NodeInput>& inputs,
                   const std::vector<const FxAttribute*>& given) {
    const std::string layer = given.empty() ? "" : Text(" (\"", given[0]->name, "\")");
    for (const NodeInput& input : inputs) {
      StoredArray& array = *arrays_.Find(input.value());
      array.role = Role::kParameter;
      DenyGradient(array, Text("folded a batch normalization", layer, " into it"));
      restored_.insert(input);
    }
  }

  // Removes from `given` what went into the array.
  bool KeepFolded(const FxCall& call, const NodeInput& input,
                  std::vector<const FxAttribute*>& given) {
    StoredArray& array = *arrays_.Find(input.value());
    const std::set<std::string>& sources = FoldedFrom(array);
    const auto is_argument = [&](const std::string& name) {
      return std::ranges::count(call.tensors, name) > 0;
    };
    const auto went_in = [&](const FxAttribute* attribute) {
      return sources.contains(attribute->name);
    };
    const bool direct = std::ranges::any_of(AttributesOf(call), went_in);
    if (direct && LayoutAt(call, input, *array.data) != Layout::kSame) return false;
    if (direct && sources.size() == 1 && FoldsToItself(call, input)) return false;
    const bool is_step = StemOf(array.name) == "val";
    if (!direct &&
        !(is_step ? std::ranges::any_of(sources, is_argument) : is_argument(array.name))) {
      return false;
    }
    if (sources.empty()) return by_name_.contains(array.name);
    std::erase_if(given, went_in);
    const bool only_rearranged =
        (is_step ? RearrangesWeights(call.op) : Rearranges(array.name)) &&
        (direct || std::ranges::all_of(sources, [&](const std::string& source) {
           return by_name_.contains(source) ? by_name_.at(source)->role == Role::kParameter
                                            : StemOf(source) == "val" || Rearranges(source);
         }));
    if (only_rearranged) rearranged_.insert(array.name);
    restored_.insert(input);
    return true;
  }

  // A call's nodes mostly read its parameters once each and in order, with scalar literals between.
  // Removes the inputs that it has accounted for.
  void Pair(const FxCall& call, std::vector<NodeInput>& inputs,
            std::vector<const FxAttribute*> given) {
    const auto pair_in_order = [&](const std::vector<NodeInput>& candidates) {
      const auto may_be = [&](const NodeInput& input, const FxAttribute* attribute) {
        onnx::TensorProto* data = arrays_.Find(input.value())->data;
        const StoredArray* own = arrays_.Find(attribute->name);
        return own == nullptr || own->data == data || LayoutAt(call, input, *data) != Layout::kSame;
      };
      if (!std::ranges::equal(candidates, given, may_be)) return false;
      for (size_t i = 0; i < given.size(); ++i) Redirect(call, candidates[i], *given[i]);
      return true;
    };
    const auto drop_restored = [&] {
      std::erase_if(inputs, [&](const NodeInput& input) { return restored_.contains(input); });
    };
    if (!pair_in_order(inputs)) {
      std::erase_if(given, [&](const FxAttribute* attribute) {
        const size_t before = restored_.size();
        for (const NodeInput& input : inputs) {
          if (input.value() == attribute->name) restored_.insert(input);
        }
        return restored_.size() > before;
      });
      drop_restored();
      std::vector<NodeInput> arrays = inputs;
      std::erase_if(arrays, [&](const NodeInput& input) {
        return arrays_.Find(input.value())->data->dims().empty();
      });
      if (!pair_in_order(inputs)) pair_in_order(arrays);
    }
    drop_restored();
  }

  void Redirect(const FxCall& call, const NodeInput& input, const FxAttribute& attribute) {
    onnx::TensorProto* data = arrays_.Find(input.value())->data;
    const Layout layout = LayoutAt(call, input, *data);
    std::string& value = values_[{attribute.name, layout, data->dims_size()}];
    if (layout == Layout::kSame && arrays_.Find(attribute.name) != nullptr) value = attribute.name;
    if (value.empty()) {
      value =
          arrays_.NewName(layout == Layout::kSame ? attribute.name : attribute.name + "/laid_out");
      arrays_.Add({value, data, attribute.role, attribute.name, layout});
    }
    if (!by_name_.contains(input.value())) replaced_.insert(input.value());
    input.node->set_input(input.slot, value);
    restored_.insert(input);
  }

  // Whether an array that the call was not given stands in for an equal constant. Otherwise it came
  // through a call that did nothing, such as a cast to its own dtype.
  bool IsLiteral(const FxCall& call, const NodeInput& input) const {
    const StoredArray& array = *arrays_.Find(input.value());
    const bool has_own_reader = named_.contains(array.name) || !FoldedFrom(array).empty();
    return array.role != Role::kConstant && has_own_reader &&
           std::ranges::none_of(call.tensors, [&](const std::string& name) {
             return fx_.HasVanished(name) &&
                    (Rearranges(name) || IsAmong(StemOf(name), {"detach", "expand"}));
           });
  }

  void MakeLiteral(const NodeInput& input) {
    const StoredArray& array = *arrays_.Find(input.value());
    if (array.role == Role::kConstant) return;
    const std::string name = arrays_.NewName(array.value + "/literal");
    input.node->set_input(input.slot, arrays_.Add({name, array.data, Role::kConstant, name}).value);
  }

  void DropUnreadFolds() {
    const auto readers = CountReaders(graph_);
    for (const std::string& value : replaced_) {
      if (!readers.contains(value)) arrays_.Drop(value);
    }
  }

  // An array trains as its parameters do if it holds each of their elements once, and no other
  // array holds any.
  void RefuseSplitParameters() {
    std::map<std::string, std::set<std::string>> holders;
    for (const StoredArray& array : arrays_.all()) {
      holders[array.name].insert(array.name);
      for (const std::string& name : ParametersFoldedInto(array)) holders[name].insert(array.name);
    }
    for (StoredArray& array : arrays_.all()) {
      const std::vector<std::string> sources = ParametersFoldedInto(array);
      const bool split = std::ranges::any_of(
          sources, [&](const std::string& name) { return holders[name].size() > 1; });
      if (!sources.empty() && (split || !rearranged_.contains(array.name))) {
        DenyGradient(array, Text("computed it from \"", absl::StrJoin(sources, "\", \""), "\""));
      }
      if (holders[array.name].size() > 1) DenyGradient(array, "computed another array from it");
    }
  }

  onnx::GraphProto& graph_;
  const FxGraph& fx_;
  StoredArrays& arrays_;
  const std::set<std::string> nothing_;
  std::map<std::string, const FxAttribute*> by_name_;
  std::set<std::string> named_;  // The attributes that some call is given.
  std::map<std::tuple<std::string, Layout, int>, std::string> values_;  // By name, layout and rank.
  std::set<std::string> replaced_;
  std::set<std::string> rearranged_;
  std::set<NodeInput> restored_;
};

}  // namespace

std::set<NodeInput> RestoreParameters(onnx::GraphProto& graph, const FxGraph& fx,
                                      StoredArrays& arrays) {
  return Restorer(graph, fx, arrays).Run();
}

}  // namespace pullback::internal
