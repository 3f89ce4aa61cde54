#include "train/run_queue.h"

#include "graph/stateful.h"
#include "ops/rules.h"
#include "pullback/ops/identity.h"

namespace pullback::internal {

RunQueue::RunQueue(const Graph& graph, CompileOptions options)
    : graph_(graph), options_(std::move(options)), transients_(graph.state()) {
  if (!defers()) return;
  number_ = AddHiddenInput(graph.builder(), {kInt64});
  successes_ = transients_.Hold(AddTransient(graph.builder(), {kInt64}));
}

const Program& RunQueue::Compile(Value scalar, Values others) {
  if (defers()) {
    const Value next = Check(successes_ + 1, successes_ == number_, "an earlier run has failed");
    scalar = WithUpdates(scalar, {{successes_, next}});
  }
  others.insert(others.begin(), scalar);
  return programs_.emplace_back(Unwrap(pullback::Compile(graph_, others, options_)));
}

void RunQueue::Enqueue(const Program& program, std::vector<Feed> feeds, double* scalar,
                       std::span<const MutableTensorView> others) {
  std::vector<MutableTensorView> outputs = {unwanted_};
  if (scalar != nullptr) outputs[0] = {scalar, unwanted_.shape()};
  outputs.insert(outputs.end(), others.begin(), others.end());
  if (!defers()) {
    RequireOk(program.RunInto(feeds, outputs));
    ++finished_;
    return;
  }
  feeds.emplace_back(number_, started());
  const absl::Status status = program.Enqueue(feeds, outputs);
  status.ok() ? queued_.push_back(&program) : Settle(&program, status);
}

// Every program behind the failure has an error too, so the count tells whose is the cause.
void RunQueue::Settle(const Program* refusing, const absl::Status& refusal) {
  if (!defers()) return;
  std::vector<const Program*> runs = std::exchange(queued_, {});
  std::map<const Program*, absl::Status> errors;
  for (const Program& program : programs_) {
    absl::Status status = program.Flush();
    if (&program == refusing) status.Update(refusal);
    if (!status.ok()) errors[&program] = status;
  }
  if (errors.empty()) {
    finished_ += std::ssize(runs);
    return;
  }
  runs.push_back(refusing);
  const Tensor count = Unwrap(graph_.state().Get(LeafName(NodeOf(successes_))));
  const int64_t succeeded = count.values<int64_t>()[0] - finished_;
  finished_ += succeeded;
  const auto cause = errors.find(runs.at(succeeded));
  RequireOk((cause == errors.end() ? errors.begin() : cause)->second);
}

}  // namespace pullback::internal
