// The command line. The exit status is 0 on success, 1 for bad input or a failed check, and 2 for
// wrong usage.
#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "cli/commands.h"

namespace pullback::cli {
namespace {

constexpr int kBadInput = 1;
constexpr int kWrongUsage = 2;

CLI::Validator Positive() { return CLI::PositiveNumber.description(""); }

std::string RequireAssignment(const std::string& text) {
  return text.find('=') == std::string::npos ? "\"" + text + "\" needs the form NAME=VALUE" : "";
}

void AddLimitOptions(CLI::App& command, Limits& limits) {
  CLI::App& group = *command.add_option_group("Limits");
  for (const auto& [name, limit] :
       {std::pair("rank", &limits.rank), std::pair("nesting", &limits.nesting),
        std::pair("nodes", &limits.nodes),
        std::pair("archive-expansion", &limits.archive_expansion),
        std::pair("memory-bytes", &limits.memory_bytes)}) {
    group.add_option(std::string("--limit-") + name, *limit, "Default: " + std::to_string(*limit))
        ->check(Positive());
  }
}

void AddGraphOptions(CLI::App& command, GraphArguments& arguments) {
  command.add_option("graph", arguments.graph, "A .pb, .pbtxt or .onnx file")
      ->required()
      ->type_name("FILE");
  CLI::Option* weights =
      command.add_option("--weights", arguments.weights, "Replace its weights, by name")
          ->type_name("FILE.safetensors");
  command
      .add_flag("--allow-missing", arguments.matching.allow_missing,
                "Keep the weights that the file lacks")
      ->needs(weights);
  command
      .add_flag("--allow-extra", arguments.matching.allow_extra,
                "Pass over its tensors that the graph lacks")
      ->needs(weights);
  command.add_option("--adapters", arguments.adapters, "Add these LoRA adapters")
      ->type_name("FOLDER");
  command.add_option("--inputs", arguments.archive, "Inputs, by name")->type_name("FILE.npz");
  command.add_option("--input", arguments.arrays, "One input; may be repeated")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false)
      ->check(RequireAssignment);
  command.add_option("--dim", arguments.dims, "Fix a named dimension of an ONNX model")
      ->type_name("NAME=SIZE")
      ->allow_extra_args(false)
      ->check(RequireAssignment);
}

// A subcommand that takes a graph, and the arguments that it is called with.
template <typename Arguments>
std::pair<CLI::App&, Arguments&> AddCommand(CLI::App& app, const char* name, const char* summary,
                                            const char* example, void (*action)(const Arguments&)) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand(name, summary);
  AddGraphOptions(command, *arguments);
  AddLimitOptions(command, arguments->limits);
  command.footer(std::string("Example:\n  pullback ") + name + " " + example);
  command.callback([arguments, action] { action(*arguments); });
  return {command, *arguments};
}

CLI::Option* AddDeviceOption(CLI::App& command, std::string& device) {
  return command.add_option("--device", device, "cpu, which is the default, cuda or cuda:N")
      ->type_name("DEVICE");
}

void AddExecutionOptions(CLI::App& command, CompileOptions& options) {
  command.add_option("--threads", options.threads, "Default: every core")->check(Positive());
  command.add_flag("!--no-machine-code", options.machine_code, "Run on precompiled kernels alone");
  command.add_flag("--mixed-precision", options.mixed_precision,
                   "Round the factors of large products to bfloat16, where that is faster");
  command
      .add_option("--memory-budget", options.memory_budget,
                  "Compute values again to work in this much, such as 2GB, beside the weights")
      ->transform(CLI::AsSizeValue(true))
      ->type_name("SIZE");
  CLI::Option* device = AddDeviceOption(command, options.device);
  command
      .add_flag("--allow-tf32", options.allow_tf32,
                "Let a GPU's float32 products be faster and less exact")
      ->needs(device);
}

void AddTrainingFlag(CLI::App& command, CompileOptions& options) {
  command.add_flag_callback(
      "--training", [&options] { options.training = true; }, "Let dropout and its kin act");
}

// For a subcommand that has a size for each dimension which is not given.
void StateUsualDimSize(CLI::App& command, int64_t size) {
  command.get_option("--dim")->description("A named dimension's size; default: " +
                                           std::to_string(size));
}

void AddRun(CLI::App& app) {
  auto [command, arguments] = AddCommand(app, "run", "Run a graph, and print or save its outputs",
                                         "model.pb --input x=batch.npy --out results.npz", Run);
  command.add_option("--out", arguments.out, "Save the outputs under their names")
      ->type_name("FILE.npz");
  AddExecutionOptions(command, arguments.compile);
  AddTrainingFlag(command, arguments.compile);
  command.add_flag("--check-finite", arguments.compile.check_finite,
                   "Fail at a NaN or infinite output, and name the node that made it");
  command.add_option("--seed", arguments.seed, "Seed for random draws; default: the file's");
}

void AddGrad(CLI::App& app) {
  auto [command, arguments] =
      AddCommand(app, "grad", "Save a graph with gradients as added outputs grad_NAME",
                 "model.pb --of loss --wrt w,b -o gradients.pb", AddGradients);
  command.add_option("--of", arguments.of, "The value to differentiate")
      ->required()
      ->type_name("NAME");
  command
      .add_option("--upstream", arguments.upstream,
                  "Unless that is a scalar: the name of a new input for its gradient")
      ->type_name("NAME");
  command.add_option("--wrt", arguments.wrt, "Default: every parameter")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("A,B");
  command.add_option("-o,--out", arguments.out, "A .pb, .pbtxt or .onnx file")
      ->required()
      ->type_name("FILE");
}

void AddCheck(CLI::App& app) {
  auto [command, arguments] = AddCommand(
      app, "check", "Validate a graph and check its gradients; inputs not given are made up",
      "model.pbtxt --inputs batch.npz", CheckGraph);
  command
      .add_option("--order", arguments.options.order,
                  "Default: 2, which checks second derivatives too")
      ->check(CLI::Range(1, 2));
  StateUsualDimSize(command, kCheckedDimSize);
  AddDeviceOption(command, arguments.options.device);
}

void AddInspect(CLI::App& app) {
  auto [command, arguments] =
      AddCommand(app, "inspect", "Summarize a graph", "model.pb --plan --dim batch=128", Inspect);
  command.add_flag("--values", arguments.values, "List the other named values too");
  CLI::Option* plan = command.add_flag("--plan", arguments.plan, "Show the fused plan too");
  StateUsualDimSize(command, kUsualDimSize);
  AddDeviceOption(command, arguments.compile.device)->needs(plan);
}

void AddDraw(CLI::App& app) {
  auto [command, arguments] =
      AddCommand(app, "draw", "Draw a graph with Graphviz: forward nodes blue, gradients orange",
                 "model.onnx -o model.svg --depth 3", Draw);
  command.add_option("-o,--out", arguments.out, "A .svg, .png, .pdf or .dot file")
      ->required()
      ->type_name("FILE");
  command
      .add_option("--depth", arguments.depth,
                  "Draw each scope of this depth as one box; default: what fits")
      ->check(Positive());
  CLI::Option* plan = command.add_flag("--plan", arguments.plan, "Draw the fused plan instead");
  StateUsualDimSize(command, kUsualDimSize);
  AddDeviceOption(command, arguments.compile.device)->needs(plan);
}

void AddConvert(CLI::App& app) {
  auto [command, arguments] =
      AddCommand(app, "convert", "Save a graph in another form, as C, or its weights alone",
                 "model.onnx model.c --dim batch=1", Convert);
  command.add_option("out", arguments.out, "A .pb, .pbtxt, .onnx, .c, .safetensors or .npz file")
      ->required()
      ->type_name("FILE");
  command
      .add_option("--store-as", arguments.store_as, "Round the float32 parameters, or widen them")
      ->check(CLI::IsMember({"bfloat16", "float16", "float32"}))
      ->type_name("DTYPE");
  command.get_option("--dim")->description("A named dimension's size, for C or of an ONNX model");
  command.add_flag_function(
      "--training,!--inference",
      [&training = arguments.training](int64_t count) { training = count > 0; },
      "For C, whether dropout and its kin act");
}

void AddBench(CLI::App& app) {
  auto [command, arguments] = AddCommand(
      app, "bench", "Time a graph and show its costliest parts; inputs not given are made up",
      "model.pb --dim batch=128 --trace trace.json", Bench);
  StateUsualDimSize(command, kUsualDimSize);
  AddExecutionOptions(command, arguments.compile);
  AddTrainingFlag(command, arguments.compile);
  command.add_option("--seconds", arguments.seconds, "How long to run it; default: 1")
      ->check(Positive());
  command.add_option("--trace", arguments.trace, "Save one run as a Chrome trace")
      ->type_name("FILE.json");
}

void AddLossOptions(CLI::App& command, TrainArguments& arguments) {
  const std::map<std::string, LossReduce> modes = {
      {"SUM", LossReduce::kSum},
      {"MEAN_BY_WEIGHT", LossReduce::kMeanByWeight},
      {"MEAN_BY_NONZERO_WEIGHT_COUNT", LossReduce::kMeanByNonzeroWeightCount}};
  command
      .add_option("--loss", arguments.loss,
                  "A scalar of the graph, or a loss to attach: cross-entropy, next-token, "
                  "binary-cross-entropy, hinge, squared-error, absolute-difference or huber")
      ->required()
      ->type_name("NAME");
  CLI::App& group = *command.add_option_group("A loss that is attached");
  group
      .add_option("--predictions", arguments.predictions,
                  "The value that it judges; default: the only output")
      ->type_name("NAME");
  group.add_option("--labels", arguments.labels, "An array of the data; default: labels")
      ->type_name("NAME");
  group.add_option("--loss-weights", arguments.loss_weights, "An array of the data")
      ->type_name("NAME");
  group
      .add_option("--reduce", arguments.reduce,
                  "SUM, MEAN_BY_WEIGHT or, by default, MEAN_BY_NONZERO_WEIGHT_COUNT")
      ->transform(CLI::CheckedTransformer(modes, CLI::ignore_case).description(""))
      ->type_name("MODE");
  group.add_option("--ignore-label", arguments.ignored_label,
                   "A class number that does not count; default: -100");
}

CLI::Option* AddPatternsOption(CLI::App& group, const char* name,
                               std::vector<std::string>& patterns, const char* summary) {
  return group.add_option(name, patterns, summary)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("A,B");
}

void AddPaddingOptions(CLI::App& command, TrainArguments& arguments) {
  CLI::App& group = *command.add_option_group("Examples of varying length");
  CLI::Option* lengths =
      group
          .add_option("--lengths", arguments.lengths,
                      "An array of the data. Those as long as its sum hold the examples end to end")
          ->type_name("NAME");
  group
      .add_option("--mask", arguments.mask,
                  "The input that tells padding by 0; default: attention_mask")
      ->type_name("NAME")
      ->needs(lengths);
  group.add_option("--pad", arguments.fills, "What to pad an array with; default: 0")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false)
      ->check(RequireAssignment)
      ->needs(lengths);
}

void AddLoraOptions(CLI::App& command, TrainArguments& arguments) {
  CLI::App& group = *command.add_option_group("LoRA");
  LoraOptions& options = arguments.lora;
  CLI::Option* lora = AddPatternsOption(
      group, "--lora", options.targets,
      "Train adapters on the matrices with these parts in their names, or on all");
  group.add_option("--lora-rank", options.rank, "Default: 8")->check(Positive())->needs(lora);
  group.add_option("--lora-alpha", options.alpha, "Scales them by alpha / rank; default: the rank")
      ->check(Positive())
      ->needs(lora);
  group.add_option("--lora-dropout", options.dropout, "On their inputs; default: 0")->needs(lora);
  AddPatternsOption(group, "--train-also", options.trained, "Parameters to train whole beside them")
      ->needs(lora);
  group
      .add_option("--save-adapters", arguments.adapters_out,
                  "Save them alone. OUT has them merged in")
      ->type_name("FOLDER");
}

void AddOptimizerOptions(CLI::App& command, TrainArguments& arguments) {
  CLI::App& group = *command.add_option_group("The optimizer");
  group.add_option("--optimizer", arguments.optimizer, "Default: adam")
      ->transform(CLI::IsMember(OptimizerNames(), CLI::ignore_case));
  group
      .add_option("--learning-rate", arguments.learning_rate, "Default: the optimizer's usual one")
      ->check(Positive());
  group
      .add_option("--schedule", arguments.schedule,
                  "Over the whole run; cosine warms up for a twentieth of it")
      ->check(CLI::IsMember({"constant", "cosine", "linear"}));
  group.add_option("--l1", arguments.minimize.l1, "A penalty on the parameters' magnitudes")
      ->check(Positive());
  group.add_option("--l2", arguments.minimize.l2, "A penalty on their squares")->check(Positive());
  group
      .add_option("--weight-decay", arguments.minimize.weight_decay,
                  "Shrinking, apart from the gradient")
      ->check(Positive());
  group
      .add_option("--clip-value", arguments.minimize.clip_value,
                  "A limit on each element of the gradient")
      ->check(Positive());
  group
      .add_option("--clip-norm", arguments.minimize.clip_norm,
                  "A limit on the norm of the whole gradient")
      ->check(Positive());
  AddPatternsOption(group, "--freeze", arguments.frozen,
                    "Leave the parameters alone with these parts in their names");
}

void AddTrain(CLI::App& app) {
  auto [command, arguments] = AddCommand(
      app, "train", "Train a graph's parameters; under mpirun, on all ranks together",
      "model.onnx --data train.npz --loss cross-entropy --epochs 5 -o trained.pb", TrainGraph);
  TrainOptions& options = arguments.options;
  command
      .add_option("--data", arguments.data,
                  "Arrays by name: a .npz or .safetensors file, or a folder of .npy files to map")
      ->required()
      ->type_name("PATH");
  command
      .add_option("-o,--out", arguments.out,
                  "A .pb, .pbtxt or .onnx file, or .safetensors or .npz for the weights")
      ->type_name("FILE");
  command.parse_complete_callback([&given = arguments] {
    if (given.out.empty() && given.adapters_out.empty()) throw CLI::RequiredError("--out");
  });
  AddLossOptions(command, arguments);
  AddPaddingOptions(command, arguments);
  AddLoraOptions(command, arguments);
  AddOptimizerOptions(command, arguments);
  command.add_option("--epochs", options.epochs, "Default: 1")->check(Positive());
  command.add_option("--batch", options.batch.size, "Examples in a minibatch; default: 32")
      ->check(Positive());
  command
      .add_option("--accumulate", options.accumulate, "Minibatches in each rank's step; default: 1")
      ->check(Positive());
  command.add_flag("!--no-shuffle", options.batch.shuffle, "Take the examples in their order");
  command.add_option("--seed", arguments.seed, "For shuffling and random draws");
  AddExecutionOptions(command, options.compile);
  command.add_option("--validation", arguments.validation, "Data to score after each epoch")
      ->type_name("PATH");
  command
      .add_option("--patience", options.monitor.patience,
                  "Stop after this many epochs without a better one, and keep the best")
      ->check(Positive());
  command
      .add_option(
          "--checkpoints", options.checkpoints.folder,
          "Where to keep them, and to resume from; default: OUT.checkpoints, until the run ends")
      ->type_name("FOLDER");
  command
      .add_option("--checkpoint-every", options.checkpoints.every_steps,
                  "Steps; default: each epoch, and every ten minutes")
      ->check(Positive());
  command.add_flag("--checkpoint-frozen", options.checkpoints.save_frozen,
                   "Keep the frozen weights in them too");
  command.add_option("--tensorboard", options.tensorboard, "Where to write loss curves")
      ->type_name("FOLDER");
  command
      .add_option("--average-every", options.average_every,
                  "Let ranks take this many steps alone, for slow links")
      ->check(Positive());
}

int Main(int argc, char** argv) {
  CLI::App app("Pullback: run, differentiate, check and train computation graphs", "pullback");
  app.set_version_flag("--version", "pullback " PULLBACK_VERSION);
  app.require_subcommand(1);
  for (const auto add :
       {AddRun, AddGrad, AddCheck, AddInspect, AddDraw, AddConvert, AddBench, AddTrain}) {
    add(app);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (!std::cout.flush()) throw Failure("cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace pullback::cli

int main(int argc, char** argv) {
  try {
    return pullback::cli::Main(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "pullback: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "pullback: " << error.what() << '\n';
  }
  return pullback::cli::kBadInput;
}
