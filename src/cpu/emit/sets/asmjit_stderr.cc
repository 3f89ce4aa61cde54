// Debian builds AsmJit for executables, so its one use of `stderr` cannot be linked into a shared
// library. The linker's --wrap sends it to this copy, which lies within ours.
#include <cstdio>

extern "C" {
extern FILE* __real_stderr;
[[gnu::visibility("hidden")]] FILE* __wrap_stderr = nullptr;
}

namespace {

// Before other initializers, since libFuzzer's reads it where both are linked into one program.
[[gnu::constructor(101)]] void CopyStderr() { __wrap_stderr = __real_stderr; }

}  // namespace
