// Adapters as Hugging Face's PEFT keeps them: a file of settings, and one of tensors.
#include <cmath>
#include <set>

#include "graph/state_names.h"
#include "graph/stateful.h"
#include "io/json.h"
#include "io/safetensors.h"
#include "train/lora.h"

namespace pullback {
namespace internal {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSettingsFile = "adapter_config.json";
constexpr const char* kTensorsFile = "adapter_model.safetensors";
constexpr std::string_view kPrefix = "base_model.model.";

std::string Without(std::string_view suffix, const std::string& name) {
  return name.substr(0, name.size() - suffix.size());
}

Json SettingsOf(const Graph& graph) {
  const std::vector<Adapter> adapters = AdaptersOf(graph);
  const Adapter& first = adapters[0];
  const int64_t rank = first.down.dim(0).size();
  std::set<std::string> targets;
  for (const Adapter& adapter : adapters) {
    const std::string& name = LeafName(NodeOf(adapter.down));
    Require(
        name.ends_with(kDownSuffix) && adapter.scale == first.scale && adapter.down.dim(0) == rank,
        "the adapters must come from one call of AddLora");
    targets.insert(Without(kDownSuffix, name));
  }
  std::set<std::string> trained;
  for (const auto& [name, value] : graph.parameters()) {
    if (!name.ends_with(kDownSuffix) && !name.ends_with(kUpSuffix)) {
      trained.insert(name.substr(0, name.rfind('.')));
    }
  }
  return {{"peft_type", "LORA"},
          {"r", rank},
          {"lora_alpha", first.scale * static_cast<double>(rank)},
          {"lora_dropout", first.dropout.ok() ? NodeOf(first.dropout).attributes.Float("rate") : 0},
          {"fan_in_fan_out", !first.transposed},
          {"target_modules", targets},
          {"modules_to_save", trained.empty() ? Json() : Json(trained)}};
}

// Running statistics change in training too.
NamedTensors TrainedTensors(const Graph& graph) {
  std::vector<std::string> names = UpdatedNames(graph.builder().nodes());
  for (const NamedValue& parameter : graph.parameters()) names.push_back(parameter.name);
  NamedTensors tensors;
  for (const std::string& name : names) {
    if (!IsOptimizerState(name)) tensors[Text(kPrefix, name)] = Unwrap(graph.state().Get(name));
  }
  return tensors;
}

// PEFT's variants of LoRA compute something else from the same tensors, or change the base model.
void RefuseVariants(const Json& settings) {
  Require(settings.at("peft_type") == "LORA", "the adapters are not LoRA's");
  for (const auto& item : settings.items()) {
    const std::string& key = item.key();
    const Json& value = item.value();
    const bool is_set = !value.empty() && value != false;
    const bool is_variant =
        (key.starts_with("use_") && key != "use_rslora") || key.ends_with("_config") ||
        (key == "init_lora_weights" && value.is_string() && value != "gaussian") ||
        key == "rank_pattern" || key == "alpha_pattern" || key == "layer_replication" ||
        key == "alora_invocation_tokens";
    Require(!is_set || !is_variant, "the setting \"", key, "\" is not supported");
  }
}

LoraOptions ReadSettings(const fs::path& path) {
  return OnJson("it", [&] {
    const Json settings = Json::parse(ReadFile(path));
    RefuseVariants(settings);
    const int64_t rank = IntegerOf(settings.at("r"));
    const double factor = settings.value("use_rslora", false) ? std::sqrt(rank) : 1;
    return LoraOptions{.rank = rank,
                       .alpha = settings.at("lora_alpha").get<double>() * factor,
                       .dropout = settings.value("lora_dropout", 0.0)};
  });
}

Graph WithAdaptersOf(const SafetensorsFile& file, const Graph& graph, const LoraOptions& options) {
  const auto state = StateByName(graph.builder());
  const auto leaf = [&](const std::string& name) {
    Require(state.contains(name), "the graph has no weights \"", name, "\"");
    return Value(&graph.builder(), graph.builder().names().at(LeafName(*state.at(name))));
  };
  Values targets;
  Values trained;
  for (const auto& [stored, entry] : file.entries) {
    const std::string name = stored.substr(stored.starts_with(kPrefix) ? kPrefix.size() : 0);
    if (name.ends_with(kDownSuffix)) {
      Require(file.entries.contains(Text(Without(kDownSuffix, stored), kUpSuffix)) &&
                  entry.shape.size() == 2 && entry.shape[0] == options.rank,
              "\"", name, "\" is not half of an adapter of rank ", options.rank);
      const std::string module = Without(kDownSuffix, name);
      targets.push_back(leaf(state.contains(module) ? module : Text(module, kWeightSuffix)));
    } else if (!name.ends_with(kUpSuffix)) {
      trained.push_back(leaf(name));
    }
  }
  return WithAdapters(graph, targets, trained, options);
}

}  // namespace
}  // namespace internal

absl::Status SaveLora(const Graph& graph, const std::filesystem::path& folder) {
  return internal::AboutFile(folder, [&] {
    const std::string settings =
        internal::OnJson("a name", [&] { return internal::SettingsOf(graph).dump(2) + "\n"; });
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    internal::Require(!error, "cannot make the folder: ", error.message());
    // The settings are ready before the tensors replace any old ones, so that the two stay a pair.
    internal::AtomicFile file(folder / internal::kSettingsFile);
    file.Write(settings);
    file.Flush();
    internal::RequireOk(
        SaveSafetensors(internal::TrainedTensors(graph), folder / internal::kTensorsFile));
    file.Commit();
  });
}

absl::StatusOr<Graph> LoadLora(const Graph& graph, const std::filesystem::path& folder) {
  if (!graph.status().ok()) return graph.status();
  return internal::CatchErrors([&] {
    const std::filesystem::path settings = folder / internal::kSettingsFile;
    const std::filesystem::path tensors = folder / internal::kTensorsFile;
    const LoraOptions options =
        internal::Within(settings.string(), [&] { return internal::ReadSettings(settings); });
    Graph adapted = internal::Within(tensors.string(), [&] {
      return internal::WithAdaptersOf(internal::SafetensorsFile(tensors), graph, options);
    });
    internal::RequireOk(LoadWeights(adapted, tensors, {.allow_missing = true}));
    return adapted;
  });
}

}  // namespace pullback
