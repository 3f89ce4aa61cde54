// Inside the library a refusal is an exception, so that op definitions read as mathematics with no
// status check after each term. Every public entry point turns it into an absl::Status.
#pragma once

#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "pullback/shape.h"
#include "pullback/tensor.h"

namespace pullback::internal {

struct Error : std::exception {
  explicit Error(std::string cause, absl::StatusCode code = absl::StatusCode::kInvalidArgument)
      : cause(std::move(cause)), code(code) {}

  absl::Status ToStatus() const { return {code, place.empty() ? cause : place + ": " + cause}; }

  std::string cause;
  std::string place;  // Such as `model.cc:41: MatMul "encoder/proj"`.
  absl::StatusCode code;
};

template <typename T>
std::string ToText(const T& piece) {
  if constexpr (std::same_as<T, DType>) {
    return std::string(DTypeName(piece));
  } else if constexpr (std::is_arithmetic_v<T>) {
    return absl::StrCat(piece);
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return std::string(std::string_view(piece));
  } else if constexpr (requires { piece.ToString(); }) {
    return piece.ToString();
  } else {
    return ToString(piece);
  }
}

// Joins text, numbers, dtypes, dimensions, shapes and types.
template <typename... Pieces>
std::string Text(const Pieces&... pieces) {
  std::string text;
  ((text += ToText<std::decay_t<const Pieces>>(pieces)), ...);
  return text;
}

template <typename... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(const Pieces&... cause) {
  throw Error(Text(cause...));
}

template <typename... Pieces>
void Require(bool condition, const Pieces&... cause) {
  if (!condition) Fail(cause...);
}

inline void RequireOk(const absl::Status& status) {
  if (!status.ok()) throw Error(std::string(status.message()), status.code());
}

template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  RequireOk(result.status());
  return *std::move(result);
}

// Runs `body`, and puts `place` in front of the place of its error. Where that costs too much to
// spell out each time, it is a function that does.
template <typename Place, typename Body>
auto Within(const Place& place, const Body& body) {
  try {
    return body();
  } catch (Error& error) {
    if (!error.place.empty()) error.place.insert(0, ": ");
    if constexpr (std::invocable<Place>) {
      error.place.insert(0, place());
    } else {
      error.place.insert(0, place);
    }
    throw;
  }
}

// The result of `body` as a StatusOr, or as a Status if it returns nothing.
template <typename Body, typename T = std::invoke_result_t<Body>>
std::conditional_t<std::is_void_v<T>, absl::Status, absl::StatusOr<T>> CatchErrors(
    const Body& body) {
  try {
    if constexpr (std::is_void_v<T>) {
      body();
      return absl::OkStatus();
    } else {
      return body();
    }
  } catch (const Error& error) {
    return error.ToStatus();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::length_error&) {
    return absl::ResourceExhaustedError("out of memory");
  }
}

}  // namespace pullback::internal
