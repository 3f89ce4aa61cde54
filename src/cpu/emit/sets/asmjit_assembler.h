// What the assemblers share in their use of AsmJit, which encodes the instructions.
#pragma once

#include <asmjit/core.h>

#include "base/error.h"
#include "cpu/emit/assembler.h"

namespace pullback::internal::emit {

template <typename Encoder>
class AsmJitAssembler : public Assembler, private asmjit::ErrorHandler {
 public:
  explicit AsmJitAssembler(const codegen::Dialect& dialect) : Assembler(dialect) {
    holder_.init(asmjit::Environment::host());
    holder_.setErrorHandler(this);
    holder_.attach(&a_);
  }

  Label NewLabel() override { return a_.newLabel().id(); }
  void Bind(Label label) override { a_.bind(asmjit::Label(label)); }

  std::span<const std::byte> Finish() override {
    const asmjit::CodeBuffer& buffer = holder_.textSection()->buffer();
    return std::as_bytes(std::span(buffer.data(), buffer.size()));
  }

 private:
  void handleError(asmjit::Error /*error*/, const char* message,
                   asmjit::BaseEmitter* /*origin*/) override {
    throw Error(Text("an instruction could not be encoded: ", message),
                absl::StatusCode::kInternal);
  }

  asmjit::CodeHolder holder_;

 protected:
  Encoder a_;
};

}  // namespace pullback::internal::emit
