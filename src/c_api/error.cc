#include "c_api/handles.h"

namespace pullback::internal {
namespace {

// It takes no memory to report.
PullbackError* OutOfMemory() {
  static PullbackError error = {"out of memory"};
  return &error;
}

std::string CurrentMessage() {
  try {
    throw;
  } catch (const Error& error) {
    return std::string(error.ToStatus().message());
  } catch (const std::bad_alloc&) {
    return OutOfMemory()->message;
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

PullbackError* CurrentError() noexcept {
  try {
    return new PullbackError{CurrentMessage()};
  } catch (...) {
    return OutOfMemory();
  }
}

}  // namespace pullback::internal

const char* pullback_error_message(const PullbackError* error) {
  return error == nullptr ? "" : error->message.c_str();
}

void pullback_error_free(PullbackError* error) {
  if (error != pullback::internal::OutOfMemory()) delete error;
}
