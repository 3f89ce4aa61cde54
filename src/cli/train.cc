#include <cstdlib>

#include "absl/strings/str_replace.h"
#include "cli/attached_loss.h"

namespace pullback::cli {
namespace {

namespace fs = std::filesystem;

std::map<std::string, Optimizer> Optimizers() {
  return {{"sgd", Sgd()},
          {"momentum", Sgd{.momentum = 0.9}},
          {"nesterov", Sgd{.momentum = 0.9, .nesterov = true}},
          {"adagrad", AdaGrad()},
          {"adadelta", AdaDelta()},
          {"rmsprop", RmsProp()},
          {"adam", Adam()},
          {"adamw", AdamW()},
          {"adamax", AdaMax()},
          {"nadam", Nadam()},
          {"amsgrad", AmsGrad()},
          {"adabelief", AdaBelief()}};
}

void RefuseToOverwriteInputs(const TrainArguments& arguments, const fs::path& checkpoints) {
  std::error_code absent;
  for (const std::string& input : {arguments.graph, arguments.weights, arguments.adapters,
                                   arguments.data, arguments.validation}) {
    const bool is_checkpoint =
        input.ends_with(".safetensors") &&
        fs::equivalent(fs::canonical(input, absent).parent_path(), checkpoints, absent);
    if (fs::equivalent(input, arguments.out, absent) || is_checkpoint ||
        (input == arguments.adapters && fs::equivalent(input, arguments.adapters_out, absent))) {
      throw Failure(input + ": training would overwrite its own input");
    }
  }
}

// A result that cannot be saved is better found out before the training than after. So it is saved
// once on trial, in a folder of its own beside the place that `out` leads to.
void RequireSavable(fs::path out, fs::file_type type,
                    const std::function<absl::Status(const fs::path&)>& save) {
  if (!out.has_filename()) out = out.parent_path();
  std::error_code error;
  const bool exists = fs::exists(out, error);
  if (exists && fs::status(out).type() != type) {
    throw Failure(out.string() + ": cannot write: it is not a " +
                  (type == fs::file_type::regular ? "regular file" : "folder"));
  }
  fs::path place = exists ? fs::canonical(out) : fs::absolute(out);
  if (!exists || type == fs::file_type::regular) place = place.parent_path();
  std::string folder = place / ".pullback-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    throw Failure(out.string() + ": cannot write in its folder");
  }
  const fs::path trial = folder / fs::absolute(out).lexically_normal().filename();
  const absl::Status status = save(trial);
  fs::remove_all(folder, error);
  if (!status.ok()) {
    throw Failure(absl::StrReplaceAll(status.message(), {{trial.string(), out.string()}}));
  }
}

// `use` gets each of the results' paths, what it must be, and how to save there.
void ForEachResult(const Graph& model, const TrainArguments& arguments, const auto& use) {
  if (!arguments.adapters_out.empty()) {
    use(arguments.adapters_out, fs::file_type::directory,
        [&](const fs::path& path) { return SaveLora(model, path); });
  }
  if (arguments.out.empty()) return;
  use(arguments.out, fs::file_type::regular, [&](const fs::path& path) {
    if (arguments.lora.targets.empty() && arguments.adapters.empty()) return SaveModel(model, path);
    const absl::StatusOr<Graph> merged = MergeLora(model);
    return merged.ok() ? SaveModel(*merged, path) : merged.status();
  });
}

Loaded LoadToTrain(const TrainArguments& arguments) {
  Loaded loaded = LoadGraph(arguments);
  if (arguments.seed) loaded.graph.state().set_seed(*arguments.seed);
  if (LoraOptions lora = arguments.lora; !lora.targets.empty()) {
    if (lora.targets == std::vector<std::string>{"all"}) lora.targets.clear();
    loaded.graph = OrFail(AddLora(loaded.graph, lora));
  }
  return loaded;
}

// Only the model knows all the names of a tied parameter.
Values FrozenIn(const Graph& graph, const Graph& model, const std::vector<std::string>& patterns) {
  const Values matching = OrFail(model.ParametersMatching(patterns));
  Values frozen;
  for (const auto& [name, value] : model.parameters()) {
    const absl::StatusOr<Value> own = graph.Find(name);
    if (own.ok() && std::ranges::count(matching, value.id(), &Value::id) > 0) {
      frozen.push_back(*own);
    }
  }
  return frozen;
}

Goal GoalOf(Value loss, const TrainArguments& arguments, int64_t steps) {
  Goal goal = {loss, Optimizers().at(arguments.optimizer), arguments.minimize};
  if (arguments.learning_rate) {
    std::visit([&](auto& optimizer) { optimizer.learning_rate = *arguments.learning_rate; },
               goal.optimizer);
  }
  if (arguments.schedule == "cosine") goal.options.schedule = CosineDecay(steps, steps / 20);
  if (arguments.schedule == "linear") goal.options.schedule = PolynomialDecay(steps);
  return goal;
}

// Without a communicator, every rank that mpirun or its like starts would train alone and write the
// same files.
std::unique_ptr<Communicator> JoinMpiIfLaunched() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (std::getenv(name) != nullptr) return OrFail(JoinMpi());  // NOLINT(*-mt-unsafe)
  }
  return nullptr;
}

void RemoveCheckpoints(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".safetensors") &&
        (name.starts_with("step-") || name.starts_with("diverged-") ||
         name == "best.safetensors")) {
      fs::remove(entry);
    }
  }
  std::error_code unless_it_holds_more;
  fs::remove(folder, unless_it_holds_more);
}

}  // namespace

std::vector<std::string> OptimizerNames() {
  std::vector<std::string> names;
  for (const auto& [name, optimizer] : Optimizers()) names.push_back(name);
  return names;
}

void TrainGraph(const TrainArguments& arguments) {
  // First, since it decides which cores this process has.
  const std::unique_ptr<Communicator> ranks = JoinMpiIfLaunched();
  const bool writes = !ranks || ranks->rank() == 0;
  TrainOptions options = arguments.options;
  options.communicator = ranks.get();
  const bool temporary = options.checkpoints.folder.empty();
  if (temporary) {
    options.checkpoints.folder =
        (arguments.out.empty() ? arguments.adapters_out : arguments.out) + ".checkpoints";
  }
  options.batch.seed = arguments.seed.value_or(options.batch.seed);
  RefuseToOverwriteInputs(arguments, options.checkpoints.folder);

  const Loaded loaded = LoadToTrain(arguments);
  const Graph& model = loaded.graph;
  if (writes) ForEachResult(model, arguments, RequireSavable);
  std::set<std::string> targets;
  if (!model.Find(arguments.loss).ok()) targets = {arguments.labels, arguments.loss_weights};
  targets.erase("");
  const TrainingData data = OpenTrainingData(arguments.data, loaded, targets, arguments);
  std::optional<AttachedLoss> attached;
  if (!model.Find(arguments.loss).ok()) attached.emplace(model, arguments, data);
  const Graph& graph = attached ? attached->graph : model;
  const auto prepared = [&](const Dataset& examples, const std::string& file) {
    return InDeclaredDTypes(attached ? attached->WithLabelsChecked(examples, file) : examples,
                            graph);
  };
  if (const std::string& file = arguments.validation; !file.empty()) {
    options.validation =
        prepared(OpenTrainingData(file, loaded, targets, arguments).examples, file);
  }
  if (attached && options.validation) options.metrics = attached->metrics;

  const int64_t per_step = options.accumulate * (ranks ? ranks->size() : 1);
  const int64_t minibatches = std::ssize(OrderMinibatches(data.examples, options.batch, 0));
  Goal goal = GoalOf(attached ? attached->loss : *model.Find(arguments.loss), arguments,
                     options.epochs * ((minibatches + per_step - 1) / per_step));
  goal.options.frozen = FrozenIn(graph, model, arguments.frozen);
  OrFail(WithoutLinesOfTheLoss(
      Train(graph, {goal}, prepared(data.examples, arguments.data), options).status()));
  if (!writes) return;
  ForEachResult(model, arguments,
                [](const fs::path& path, fs::file_type, const auto& save) { OrFail(save(path)); });
  if (temporary) RemoveCheckpoints(options.checkpoints.folder);
}

}  // namespace pullback::cli
