// Adding a Scan from within the library.
#pragma once

#include "ops/control/subgraphs.h"

namespace pullback::internal {

// The body maps carries and rows to carries and outputs. The results end with the stacked carries.
// `attributes` has the length, and whatever else the body and the operands do not imply.
Values AddScan(Builder& builder, const Values& carries, const Values& sequences,
               const Attributes& attributes, const Body& body);

// The same, as a loop over runs of `run` steps and one over the rest. Its gradient keeps only the
// carries between the runs. The stacked carries are left out.
Values AddScanInRuns(Builder& builder, const Values& carries, const Values& sequences,
                     const Attributes& attributes, int64_t run, const Body& body);

}  // namespace pullback::internal
