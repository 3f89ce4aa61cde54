// A failure whose message shows a number. Check can only give a fixed text.
#pragma once

#include <string>

#include "graph/function.h"

namespace pullback::internal {

// `condition`, unless it is false somewhere: then the run fails with the message, followed by the
// element of `shown` in that place. It is a host kernel, so it splits the machine code around it.
Value Report(Value condition, Value shown, std::string message);

// The function for where no host kernel can run, with each Report as its condition.
Function WithoutReports(const Function& function, const std::shared_ptr<const OpRegistry>& ops);

void RegisterReport(OpRegistry& ops);

}  // namespace pullback::internal
