// CompileOptions::check_finite. The program checks only its results, at full speed. When that
// fails, the plain evaluator runs it again to find the node to blame, so a NaN that is masked away
// on the way raises no false alarm.
#pragma once

#include "base/error.h"
#include "graph/signature.h"
#include "passes/optimize.h"

namespace pullback::internal {

// The function, failing unless every float result is finite.
Function WithFiniteResults(const Function& function, const OpsPtr& ops);

// If `error` is that failure, gives it the place and cause of the culprit. The state must be as the
// failed run found it.
void BlameNonFinite(Error& error, const Source& source, const Signature& signature,
                    const GivenInputs& inputs, const State& state);

}  // namespace pullback::internal
