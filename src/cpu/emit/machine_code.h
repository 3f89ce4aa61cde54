#pragma once

#include <deque>
#include <memory>
#include <stop_token>

#include "codegen/code.h"
#include "cpu/emit/assembler.h"

namespace pullback::internal::emit {

// What a run of machine code is given.
struct Invocation {
  std::byte* const* slots;
  std::byte* scratch;
  std::byte* locals;
  std::byte* frame;  // Aligned to 64 bytes.
  int64_t row;
  int64_t rows;
  int64_t chunk;
  int64_t accumulates;  // 1 if partial results hold something already, and else 0.
  const std::stop_token* stop;
};

// A statement that the instruction set lacks, as a function that the code calls.
struct Helper {
  Statement statement;
  DType given;
  Kernel kernel;  // That does all lanes at once. May be null.
};

// Code for this CPU, and all that it refers to.
struct MachineCode {
  static constexpr int kStopped = -1;

  // Throws Error. The sanitizer would look for a signature before the code, where no page is.
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  void Run(const Invocation& invocation) const {
    if (const int result = entry(&invocation, invocation.frame, pool); result != 0) {
      Recover(invocation, result);
    }
  }
  void Recover(const Invocation& invocation, int result) const;

  std::string instructions;  // These two until they have their pages.
  std::string constants;
  Entry entry = nullptr;
  const std::byte* pool = nullptr;
  int64_t frame_bytes = 0;
  std::deque<Helper> helpers;
  std::vector<codegen::Failure> failures;
  std::unique_ptr<MachineCode> careful;  // Runs if hopeful code fails, for whatever reason.
};

// Functions that the code does not hold come from the vector kernels of `set` if one is given, and
// else from the C library. They round differently, so equal elements must all take one way.
std::unique_ptr<MachineCode> Emit(const codegen::Code& code, const InstructionSet* set);

}  // namespace pullback::internal::emit
