// In place of an assembler, where there is none for the CPU or no AsmJit.
#include "cpu/emit/assembler.h"

namespace pullback::internal::emit {

std::optional<codegen::Dialect> DialectOf(const InstructionSet& /*set*/, DType /*widest*/) {
  return std::nullopt;
}

std::unique_ptr<Assembler> MakeAssembler(const codegen::Dialect& /*dialect*/) { return nullptr; }

}  // namespace pullback::internal::emit
