#pragma once

#include <pullback/pullback.h>

namespace pullback::bench {

// How many times faster than on one core the output would be computed on `cores`. The tasks of the
// plan for that many are timed on this core, and laid out along what each waits for. Every
// hand-over between cores has a price, but memory is taken to be no limit.
absl::StatusOr<double> EstimateSpeedup(int cores, const Graph& graph, Value output,
                                       CompileOptions options, Feeds feeds);

}  // namespace pullback::bench
