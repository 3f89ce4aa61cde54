#include "runtime/prepared_run.h"

#include "base/error.h"
#include "cpu/executor/executor.h"
#include "cpu/executor/tile.h"
#include "graph/control_flow.h"

namespace pullback {
namespace internal {
namespace {

void RequireNoAllocation(const Plan& plan) {
  ForEachInstruction(plan, [](const Plan&, const Pass& pass, size_t i) {
    const Callout* callout = pass.instructions[i].callout.get();
    if (callout == nullptr || callout->op->kernel_allocates == nullptr) return;
    Require(!callout->op->kernel_allocates(callout->operands), *pass.instructions[i].origin,
            ": it allocates, which a Runner must not; use RunInto");
  });
}

}  // namespace

PreparedRun::PreparedRun(std::shared_ptr<const CompiledProgram> program, Feeds feeds,
                         std::span<const MutableTensorView> outputs, const State* state)
    : program_(std::move(program)),
      state_(state == nullptr ? program_->state() : *state),
      feeds_(feeds.begin(), feeds.end()),
      plan_(program_->PlanFor(program_->Match(feeds, outputs), outputs, 1)),
      workspace_(plan_, 1) {
  RequireNoAllocation(plan_);
  memory_.Furnish(workspace_);
  memory_.Touch();
  SetArrays(workspace_, program_->Match(feeds_, outputs), outputs);
  const std::shared_lock lock(state_.store().mutex);
  FindState();
  ++state_.store().runners;
  if (const Emitted* emitted = OnlyCodeOf(plan_)) {
    only_code_ = emitted->code.get();
    invocation_ = InvocationOf(*emitted, {.workspace = workspace_,
                                          .scratch = workspace_.scratch(0),
                                          .rows = plan_.stages[0].passes[0].rows});
  }
}

void PreparedRun::FindState() {
  program_->SetState(workspace_, state_.store());
  storage_version_ = state_.store().storage_version;
}

void PreparedRun::Run(const std::stop_token& stop) {
  if (only_code_ == nullptr) {
    if (state_.store().storage_version != storage_version_) {
      Within([] { return std::string("the runner must be prepared again"); }, [&] { FindState(); });
    }
    workspace_.stop = &stop;
    return ExecuteStep(workspace_, memory_, state_.store());
  }
  RequireNotStopped(stop);
  invocation_.stop = &stop;
  only_code_->Run(invocation_);
}

}  // namespace internal

Runner::Runner(std::unique_ptr<internal::PreparedRun> prepared) : prepared_(std::move(prepared)) {}
Runner::Runner(Runner&& other) noexcept = default;
Runner& Runner::operator=(Runner&& other) noexcept = default;
Runner::~Runner() = default;

absl::Status Runner::Run(const std::stop_token& stop) {
  return internal::CatchErrors([&] {
    if (!prepared_) internal::Fail("the runner has been moved from");
    prepared_->Run(stop);
  });
}

}  // namespace pullback
