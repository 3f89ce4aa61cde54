#include <cstdlib>

#include "absl/strings/str_replace.h"
#include "cli/inputs.h"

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
  for (const std::string& input :
       {arguments.graph, arguments.weights, arguments.data, arguments.validation}) {
    const bool is_checkpoint =
        input.ends_with(".safetensors") &&
        fs::equivalent(fs::canonical(input, absent).parent_path(), checkpoints, absent);
    if (fs::equivalent(input, arguments.out, absent) || is_checkpoint) {
      throw Failure(input + ": training would overwrite its own input");
    }
  }
}

// A result that cannot be saved is better found out before the training than after. So the model is
// saved once on trial, in a folder of its own beside the place that `out` leads to.
void RequireSavable(const Graph& model, const fs::path& out) {
  std::error_code error;
  const bool exists = fs::exists(out, error);
  if (exists && !fs::is_regular_file(out)) {
    throw Failure(out.string() + ": cannot write: it is not a regular file");
  }
  const fs::path place = (exists ? fs::canonical(out) : fs::absolute(out)).parent_path();
  std::string folder = place / ".pullback-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    throw Failure(out.string() + ": cannot write in its folder");
  }
  const fs::path trial = folder / out.filename();
  const absl::Status status = Save(model, trial);
  fs::remove_all(folder, error);
  if (!status.ok()) {
    throw Failure(absl::StrReplaceAll(status.message(), {{trial.string(), out.string()}}));
  }
}

Dataset InDeclaredDTypes(Dataset data, const Graph& graph) {
  data.read = [read = data.read, inputs = graph.inputs()](const Minibatch& examples) {
    absl::StatusOr<NamedTensors> batch = read(examples);
    try {
      for (const auto& [name, value] : inputs) {
        if (batch.ok() && batch->contains(name)) {
          batch->at(name) = ConvertWithinKind(name, std::move(batch->at(name)), value.dtype());
        }
      }
    } catch (const Failure& failure) {
      batch = absl::InvalidArgumentError(failure.what());
    }
    return batch;
  };
  return data;
}

// The model inside a graph of its own, so that what is saved has neither labels nor a loss.
class Attachment {
 public:
  Attachment(const Graph& model, const TrainArguments& arguments, const Dataset& data)
      : graph(model.state()) {
    if (arguments.predictions.empty() && model.outputs().size() != 1) {
      throw Failure("the graph has no value \"" + arguments.loss +
                    "\"; to attach that loss, choose one output with --predictions");
    }
    std::vector<NamedValue> inputs = model.inputs();
    for (auto& [name, value] : inputs) value = graph.Input(name, value.dtype(), value.shape());
    const Value y = CallGraph(
        graph, model, inputs,
        {arguments.predictions.empty() ? model.outputs()[0].name : arguments.predictions})[0];
    OrFail(graph.status());
    if (data.size == 0) throw Failure(arguments.data + ": it has no examples");
    sample_ = OrFail(data.read({0}));
    const Value labels = Column(arguments.labels, y);
    const Value weights = arguments.loss_weights.empty()
                              ? Value()
                              : Cast(Column(arguments.loss_weights, y), y.dtype());
    loss = LossNamed(arguments.loss, y, labels, {weights, arguments.reduce});
    OrFail(graph.status());
  }

  Graph graph;
  Value loss;
  std::vector<Metric> metrics;

 private:
  Value Column(const std::string& name, Value predictions) {
    if (const auto input = graph.Find(name); input.ok()) return *input;
    if (!sample_.contains(name)) throw Failure("the data has no array \"" + name + "\"");
    const Tensor& sample = sample_.at(name);
    Shape shape(sample.shape().begin(), sample.shape().end());
    shape[0] = predictions.dim(0);
    return graph.Input(name, sample.dtype(), shape);
  }

  Value LossNamed(const std::string& name, Value y, Value labels, const LossOptions& options) {
    if (name == "cross-entropy") {
      metrics = {{"accuracy", y, labels, Accuracy}};
      const SoftmaxCrossEntropyOptions classes = {.weights = options.weights,
                                                  .reduce = options.reduce};
      const bool sparse = labels.rank() < y.rank() && !IsFloat(labels.dtype());
      return sparse ? SparseSoftmaxCrossEntropy(y, Cast(labels, kInt64), classes)
                    : SoftmaxCrossEntropy(y, Cast(labels, y.dtype()), classes);
    }
    // A model with one output for each example usually keeps an axis for it, and labels do not.
    if (y.rank() == labels.rank() + 1 && y.dim(-1) == 1) y = Squeeze(y, -1);
    labels = Cast(labels, y.dtype());
    const bool binary = name == "binary-cross-entropy" || name == "hinge";
    metrics = {binary ? Metric{"accuracy", y > 0, labels, Accuracy}
                      : Metric{"rmse", y, labels, RootMeanSquaredError}};
    if (name == "binary-cross-entropy") {
      return SigmoidCrossEntropy(y, labels, {.weights = options.weights, .reduce = options.reduce});
    }
    if (name == "hinge") return Hinge(y, labels, options);
    if (name == "squared-error") return SquaredError(y, labels, options);
    if (name == "absolute-difference") return AbsoluteDifference(y, labels, options);
    if (name == "huber") {
      return Huber(y, labels, {.weights = options.weights, .reduce = options.reduce});
    }
    throw Failure("\"" + name +
                  "\" is neither a value of the graph nor one of the losses cross-entropy, "
                  "binary-cross-entropy, hinge, squared-error, absolute-difference and huber");
  }

  NamedTensors sample_;
};

Goal GoalOf(const Graph& graph, Value loss, const TrainArguments& arguments, int64_t steps) {
  Goal goal = {loss, Optimizers().at(arguments.optimizer), arguments.minimize};
  if (arguments.learning_rate) {
    std::visit([&](auto& optimizer) { optimizer.learning_rate = *arguments.learning_rate; },
               goal.optimizer);
  }
  if (arguments.schedule == "cosine") goal.options.schedule = CosineDecay(steps, steps / 20);
  if (arguments.schedule == "linear") goal.options.schedule = PolynomialDecay(steps);
  for (const std::string& prefix : arguments.frozen) {
    const size_t before = goal.options.frozen.size();
    for (const auto& [name, value] : graph.parameters()) {
      if (name.starts_with(prefix)) goal.options.frozen.push_back(value);
    }
    if (goal.options.frozen.size() == before) {
      throw Failure("no parameter's name begins with \"" + prefix + "\"");
    }
  }
  return goal;
}

// Nothing unless mpirun or its like has started this process. MPI itself need not have begun.
std::optional<std::string> MpiRank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const char* rank = std::getenv(name)) return rank;  // NOLINT(*-mt-unsafe)
  }
  return std::nullopt;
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
  TrainOptions options = arguments.options;
  const bool temporary = options.checkpoints.folder.empty();
  if (temporary) options.checkpoints.folder = arguments.out + ".checkpoints";
  RefuseToOverwriteInputs(arguments, options.checkpoints.folder);

  const Loaded loaded = LoadGraph(arguments);
  const Graph& model = loaded.graph;
  if (MpiRank().value_or("0") == "0") RequireSavable(model, arguments.out);
  if (arguments.seed) model.state().set_seed(options.batch.seed = *arguments.seed);
  std::set<std::string> targets;
  if (!model.Find(arguments.loss).ok()) targets = {arguments.labels, arguments.loss_weights};
  targets.erase("");
  const Dataset data = OpenData(arguments.data, loaded, targets, arguments.limits);
  std::optional<Attachment> attached;
  if (!model.Find(arguments.loss).ok()) attached.emplace(model, arguments, data);
  const Graph& graph = attached ? attached->graph : model;
  if (!arguments.validation.empty()) {
    options.validation =
        InDeclaredDTypes(OpenData(arguments.validation, loaded, targets, arguments.limits), graph);
  }
  if (attached && options.validation) options.metrics = attached->metrics;

  // Without a communicator, every rank would train alone and write the same files.
  const std::unique_ptr<Communicator> ranks = MpiRank() ? OrFail(JoinMpi()) : nullptr;
  options.communicator = ranks.get();
  const int64_t per_step = options.batch.size * options.accumulate * (ranks ? ranks->size() : 1);
  const int64_t steps = options.epochs * ((data.size + per_step - 1) / per_step);
  OrFail(Train(
      graph,
      {GoalOf(graph, attached ? attached->loss : *model.Find(arguments.loss), arguments, steps)},
      InDeclaredDTypes(data, graph), options));
  if (ranks && ranks->rank() != 0) return;
  OrFail(Save(model, arguments.out));
  if (temporary) RemoveCheckpoints(options.checkpoints.folder);
}

}  // namespace pullback::cli
