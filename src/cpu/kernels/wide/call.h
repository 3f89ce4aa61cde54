#pragma once

namespace pullback::internal {

// Replaces x by the function's result. Unless a whole file is compiled for AVX, clang passes a wide
// vector on the stack, where SLEEF expects it in a register. So call.cc is compiled once for
// each width, and makes those calls.
template <typename Raw, typename... More>
void CallWide(Raw (*function)(Raw, More...), Raw& x, const More&... more);

}  // namespace pullback::internal
