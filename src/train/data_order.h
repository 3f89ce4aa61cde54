#pragma once

#include "pullback/dataset.h"

namespace pullback::internal {

// Where a bucket's last minibatch is under three quarters full, deals the bucket's examples out
// evenly instead, in the same order and to as many minibatches. Running statistics weigh each
// minibatch alike, so a few examples at the end of an epoch would spoil them.
void EvenOut(std::vector<Minibatch>& batches, const Dataset& data, const BatchOptions& options);

}  // namespace pullback::internal
