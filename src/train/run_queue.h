#pragma once

#include <deque>

#include "pullback/program.h"
#include "train/transients.h"

namespace pullback::internal {

// The runs of the trainer's programs, which a GPU works through while the host goes on. One that
// fails cancels all behind it, whichever program they belong to. Its methods throw Error.
class RunQueue {
 public:
  RunQueue(const Graph& graph, CompileOptions options);

  const CompileOptions& options() const { return options_; }
  // Otherwise a run has finished when Enqueue returns.
  bool defers() const { return options_.device != "cpu"; }
  int64_t started() const { return finished_ + std::ssize(queued_); }
  // How many are known to have succeeded.
  int64_t finished() const { return finished_; }

  // The program lives as long as the queue. Its first output is a float64 scalar.
  const Program& Compile(Value scalar, Values others = {});

  // The outputs must stay valid until Flush. Both throw the error of the first run that failed.
  void Enqueue(const Program& program, std::vector<Feed> feeds, double* scalar = nullptr,
               std::span<const MutableTensorView> others = {});
  void Flush() { Settle(nullptr, absl::OkStatus()); }

 private:
  // `refusing` is the program whose Enqueue has just returned `refusal`, if there is one.
  void Settle(const Program* refusing, const absl::Status& refusal);

  const Graph& graph_;
  CompileOptions options_;
  Transients transients_;
  // A run is fed its number, and fails unless the device has counted that many successes.
  Value number_;
  Value successes_;
  std::deque<Program> programs_;
  std::vector<const Program*> queued_;
  int64_t finished_ = 0;
  Tensor unwanted_ = Tensor(kFloat64, {});
};

}  // namespace pullback::internal
