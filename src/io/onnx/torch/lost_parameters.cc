// The signature lists every parameter. One that no array holds may be unused, or a second name of a
// tied one. But the optimizer also drops a product with 1, and merges computations that are equal
// for the present weights. Those leave a call that names a value which is no longer there.
#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "io/onnx/torch/torch.h"

namespace pullback::internal {
namespace {

std::string ModuleOf(const std::string& parameter) {
  const size_t dot = parameter.rfind('.');
  return dot == std::string::npos ? "" : parameter.substr(0, dot);
}

std::string Quoted(const std::set<std::string>& names) {
  constexpr size_t kMostShown = 4;
  std::vector<std::string> shown(names.begin(), names.end());
  shown.resize(std::min(shown.size(), kMostShown));
  return Text("\"", absl::StrJoin(shown, "\", \""),
              names.size() > kMostShown ? "\" and others" : "\"");
}

class LostParameters {
 public:
  LostParameters(const onnx::GraphProto& graph, const FxGraph& fx,
                 const std::set<NodeInput>& restored, StoredArrays& arrays)
      : graph_(graph), fx_(fx), restored_(restored), arrays_(arrays) {
    for (const auto& [placeholder, attribute] : fx.attributes) {
      if (attribute.role == Role::kParameter) absent_.insert(attribute.name);
    }
    for (const StoredArray& array : arrays.all()) {
      absent_.erase(array.name);
      if (!fx.folded_from.contains(array.name)) continue;
      for (const std::string& source : fx.folded_from.at(array.name)) absent_.erase(source);
    }
    for (const FxCall& call : fx.calls) {
      running_.insert(call.modules.begin(), call.modules.end());
      for (const std::string& name : call.tensors) users_[name].insert(&call);
    }
  }

  void Run() {
    for (const FxCall& call : fx_.calls) RefuseIfGivenAbsent(call);
    std::erase_if(absent_, [&](const std::string& name) { return settled_.contains(name); });
    if (fx_.calls.empty() && !absent_.empty()) RefuseSharedArrays();
    for (const FxCall& call : fx_.calls) {
      std::vector<std::string> read;
      for (const NodeInput& input : fx_.InputsOf(call)) {
        read.push_back(input.value());
        if (!restored_.contains(input)) RefuseIfFoldedTwin(call, input.value());
      }
      RefuseIfCallsAreGone(call.tensors, read);
    }
    std::vector<std::string> outputs;
    for (const onnx::ValueInfoProto& output : graph_.output()) outputs.push_back(output.name());
    if (!fx_.calls.empty()) RefuseIfCallsAreGone(fx_.outputs, outputs);
  }

 private:
  static std::string Deed(const std::set<std::string>& names) {
    return Text("merged or removed ", Quoted(names));
  }

  void RefuseIfGivenAbsent(const FxCall& call) {
    std::set<std::string> lost;
    for (const std::string& name : call.tensors) {
      const FxAttribute* given = fx_.AttributeNamed(name);
      if (given == nullptr || given->role != Role::kParameter) continue;
      if (absent_.contains(given->name)) lost.insert(given->name);
      // A layer that is given the parameter of another has its own tied to that.
      if (!call.modules.empty() && call.modules.back() != ModuleOf(given->name)) {
        settled_.insert(call.modules.back() + ".weight");
        settled_.insert(call.modules.back() + ".bias");
      }
    }
    if (lost.empty()) return;
    settled_.insert(lost.begin(), lost.end());
    bool refused = false;
    for (const NodeInput& input : fx_.InputsOf(call)) {
      StoredArray* array = arrays_.Find(input.value());
      if (array == nullptr || array->role != Role::kParameter) continue;
      DenyGradient(*array, Deed(lost));
      refused = true;
    }
    if (!refused) DenyEveryGradient(arrays_, Deed(lost));
  }

  // Without the calls, any array that is read twice may stand for two.
  void RefuseSharedArrays() {
    for (const auto& [value, readers] : CountReaders(graph_)) {
      if (StoredArray* array = arrays_.Find(value); array != nullptr && readers > 1) {
        DenyGradient(*array, Deed(absent_));
      }
    }
  }

  // An array may stand for an equal one that was computed from a parameter: one of a module around
  // the call or, if the array is itself trained, of a module that only holds parameters.
  void RefuseIfFoldedTwin(const FxCall& call, const std::string& value) {
    const StoredArray* array = arrays_.Find(value);
    if (array == nullptr) return;
    const bool unexplained = std::ranges::any_of(call.tensors, [&](const std::string& name) {
      return name == value ? fx_.folded_from.empty() : fx_.HasVanished(name);
    });
    if (!unexplained) return;
    RefuseAmongAbsent([&](const std::string& name) {
      return std::ranges::count(call.modules, ModuleOf(name)) > 0 ||
             (array->role == Role::kParameter && !running_.contains(ModuleOf(name)));
    });
  }

  void RefuseIfCallsAreGone(const std::vector<std::string>& named,
                            const std::vector<std::string>& read) {
    for (const std::string& name : named) {
      if (!fx_.HasVanished(name)) continue;
      if (IsAmong(StemOf(name), {"add", "sub", "mul", "div"})) {
        RefuseAmongAbsent([&](const std::string& absent) {
          const bool of_a_layer = absent.ends_with(".weight") || absent.ends_with(".bias");
          return !of_a_layer || running_.contains(ModuleOf(absent));
        });
      }
      for (const std::string& value : read) {
        const FxCall* twin = fx_.ProducerOf(value);
        const bool alike =
            twin != nullptr && (StemOf(twin->name) == StemOf(name) || StemOf(name) == "getitem");
        if (alike && !absent_.empty() && MergedCallsReadParameters(*twin)) {
          DenyEveryGradient(arrays_, Deed(absent_));
        }
      }
    }
  }

  // Two chains of calls have become one. They began at a value that has lost a user since.
  bool MergedCallsReadParameters(const FxCall& last) {
    for (std::vector<const FxCall*> pending = {&last}; !pending.empty();) {
      const FxCall& call = *pending.back();
      pending.pop_back();
      if (!walked_.insert(&call).second) continue;
      for (const NodeInput& input : fx_.InputsOf(call)) {
        const StoredArray* array = arrays_.Find(input.value());
        if (array != nullptr && array->role == Role::kParameter) return true;
        const FxCall* before = fx_.ProducerOf(input.value());
        if (before == nullptr) continue;
        const bool is_one_of_several = StemOf(input.value()) == "getitem";
        if (is_one_of_several || std::ssize(users_[before->name]) >= before->users) {
          pending.push_back(before);
        }
      }
    }
    return false;
  }

  void RefuseAmongAbsent(absl::FunctionRef<bool(const std::string&)> is_suspect) {
    std::set<std::string> suspects;
    std::ranges::copy_if(absent_, std::inserter(suspects, suspects.end()), is_suspect);
    if (!suspects.empty()) DenyEveryGradient(arrays_, Deed(suspects));
  }

  const onnx::GraphProto& graph_;
  const FxGraph& fx_;
  const std::set<NodeInput>& restored_;
  StoredArrays& arrays_;
  std::set<std::string> absent_;   // The parameters that no array holds.
  std::set<std::string> settled_;  // Those that are tied to another, or already refused.
  std::set<std::string> running_;  // The modules that have a call.
  std::map<std::string, std::set<const FxCall*>> users_;
  std::set<const FxCall*> walked_;
};

}  // namespace

void RefuseIfParametersAreLost(const onnx::GraphProto& graph, const FxGraph& fx,
                               const std::set<NodeInput>& restored, StoredArrays& arrays) {
  LostParameters(graph, fx, restored, arrays).Run();
}

}  // namespace pullback::internal
