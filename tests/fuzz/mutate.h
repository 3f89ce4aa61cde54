#pragma once

#include <random>

#include "google/protobuf/message.h"

namespace pullback {

// Changes one field somewhere in the message, so that it still parses and the change reaches an op.
void Mutate(google::protobuf::Message& message, std::mt19937& random);

}  // namespace pullback
