#pragma once

#include <concepts>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "nlohmann/json.hpp"

namespace pullback::internal {

using Json = nlohmann::json;

// The library reports bad JSON, a missing key or a wrong type by its own exceptions.
template <typename Body>
auto OnJson(std::string_view what, const Body& body) {
  try {
    return body();
  } catch (const Json::exception& error) {
    Fail(what, " is not valid: ", error.what());
  }
}

// The library's own conversion would cast any number.
template <std::integral T = int64_t>
T IntegerOf(const Json& json) {
  Require(json.is_number_integer(), "a count or a size is not an integer");
  Require(json.is_number_unsigned() ? std::in_range<T>(json.get<uint64_t>())
                                    : std::in_range<T>(json.get<int64_t>()),
          "a count or a size is out of range");
  return json.get<T>();
}

}  // namespace pullback::internal
