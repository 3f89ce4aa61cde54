#pragma once

#include <map>
#include <set>

#include "codegen/c/library.h"
#include "codegen/c/storage.h"
#include "codegen/code.h"

namespace pullback::internal::codegen::c99 {

// What hopeful code returns if its hope fails.
inline constexpr int kStatusOfFailedHope = -1;

// What the functions of one file share.
struct Unit {
  std::span<const Variable> variables;
  std::vector<std::string> spellings;  // Of each variable.
  Library library;
  std::map<std::string, int> statuses;  // From 1 on, by their meaning.
  // The text of each foreign statement, with $0 and so on for its operands. A value's text needs no
  // parentheses around it.
  std::vector<std::string> foreign;
  bool names_sources = true;  // Whether a block says in a comment what it was made for.
};

struct Printed {
  std::string statements;
  std::set<int> variables;  // Those that they name.
};

// Scalar code as statements of C. One that fails returns a status.
Printed PrintCode(const Code& code, Unit& unit);

}  // namespace pullback::internal::codegen::c99
