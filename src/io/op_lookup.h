#pragma once

#include <map>
#include <string>

#include "graph/op_def.h"

namespace pullback::internal {

// Finds ops by their names as people type them: in any letter case, with or without underscores.
class OpLookup {
 public:
  explicit OpLookup(const OpRegistry& ops);

  // Throws Error, with a suggestion if a name is close.
  const OpDef& At(const std::string& name) const;

 private:
  std::map<std::string, const OpDef*> by_spelling_;
};

}  // namespace pullback::internal
