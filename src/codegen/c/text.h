// C's spelling of types and numbers, and of users' names.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "pullback/dtype.h"

namespace pullback::internal::codegen::c99 {

// In memory, where a bool is a byte.
std::string_view TypeName(DType dtype);
// It gives those bits exactly, apart from a NaN's.
std::string Literal(DType dtype, uint64_t bits);

// Both are ASCII on one line, whatever the text holds.
std::string Quoted(std::string_view text);
std::string Comment(std::string_view text);

// Its letters and digits, with one underscore for whatever lies between them.
std::string Words(std::string_view name);

// Hands out identifiers that differ in more than their case.
class Identifiers {
 public:
  // The prefix is what keeps it from being a keyword, a macro or a function of the library.
  std::string For(std::string_view prefix, std::string_view name);

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
};

}  // namespace pullback::internal::codegen::c99
