// Debian builds AsmJit for executables, so its one use of `stderr` cannot be linked into a shared
// library. The linker's --wrap sends it to this copy, which lies within ours.
#include <cstdio>

extern "C" {
extern FILE* __real_stderr;
[[gnu::visibility("hidden")]] FILE* __wrap_stderr = __real_stderr;
}
