// What lies between lowering a program and printing its files.
#pragma once

#include "codegen/c/storage.h"
#include "codegen/c/write_c.h"
#include "codegen/code.h"

namespace pullback::internal::codegen::c99 {

struct Module {
  std::string stem;
  std::vector<Variable> variables;
  Code code;
  std::optional<Code> careful;  // If the first is hopeful.
};

Files PrintModule(const Module& module);

}  // namespace pullback::internal::codegen::c99
