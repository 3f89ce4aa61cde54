#pragma once

#include "graph/node.h"
#include "pullback/program.h"

namespace pullback::internal {

// Adds to the group's sources, if it has few so far.
void NoteSource(const Origin& origin, GroupSummary& group);

}  // namespace pullback::internal
