// A checkpoint leaves out the weights that training does not change, and keeps their checksums.
// These throw Error.
#pragma once

#include "io/safetensors.h"
#include "pullback/state.h"

namespace pullback::internal {

// Of a tensor's name, type and elements, going on from `sum`.
uint32_t ChecksumOfTensor(const std::string& name, const Tensor& tensor, uint32_t sum = 0);
// Likewise for one of the state, however it is stored. The caller holds the lock.
uint32_t ChecksumOfWeight(StateStore& store, const std::string& name, uint32_t sum = 0);

using FrozenWeights = std::map<std::string, uint32_t>;

void WriteFrozen(const FrozenWeights& frozen, Metadata& metadata);
// Empty for any other file.
FrozenWeights ReadFrozen(const Metadata& metadata);

// Refuses a state that lacks one of them, or has other values for it.
void RequireSameFrozen(const FrozenWeights& frozen, const State& state);

}  // namespace pullback::internal
