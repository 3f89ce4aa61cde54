#pragma once

#include "runtime/compiled_program.h"

namespace pullback::internal {

// What a Runner owns: one plan, and a workspace of one lane with every address in place.
class PreparedRun {
 public:
  // Throws Error.
  PreparedRun(std::shared_ptr<const CompiledProgram> program, Feeds feeds,
              std::span<const MutableTensorView> outputs, const State* state);
  PreparedRun(const PreparedRun&) = delete;
  PreparedRun& operator=(const PreparedRun&) = delete;
  ~PreparedRun() { --state_.store().runners; }

  void Run(const std::stop_token& stop);

 private:
  void FindState();

  std::shared_ptr<const CompiledProgram> program_;  // It keeps the op definitions alive.
  State state_;
  std::vector<Feed> feeds_;  // Some hold their scalar.
  Plan plan_;
  Workspace workspace_;
  uint64_t storage_version_ = 0;
  RunMemory memory_;
  // If the plan is one piece of code. The executor's loops around it would take as long as it may.
  const emit::MachineCode* only_code_ = nullptr;
  emit::Invocation invocation_ = {};
};

}  // namespace pullback::internal
