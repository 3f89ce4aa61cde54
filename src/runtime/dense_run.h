#pragma once

#include "runtime/program_variants.h"

namespace pullback::internal {

// What a Routine is a handle to. Its methods throw Error.
class DenseRun {
 public:
  explicit DenseRun(std::shared_ptr<const ProgramVariants> variants);

  void Run(std::span<const void* const> inputs, std::span<void* const> outputs) const;

 private:
  void RunOnStack(std::span<const void* const> inputs, std::span<void* const> outputs) const;
  void RunInWorkspace(std::span<const void* const> inputs, std::span<void* const> outputs) const;

  std::shared_ptr<const ProgramVariants> variants_;
  ProgramVariants::Variant first_;
  std::shared_ptr<const Plan> plan_;
  const Emitted* only_code_ = nullptr;  // If it can run on the stack.
};

}  // namespace pullback::internal
