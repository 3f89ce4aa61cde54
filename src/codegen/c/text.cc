#include "codegen/c/text.h"

#include <bit>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/error.h"

namespace pullback::internal::codegen::c99 {
namespace {

template <typename T>
std::string FloatLiteral(T x) {
  constexpr bool kNarrow = std::same_as<T, float>;
  if (!std::isfinite(x)) {
    return Text(x < 0 ? "-" : "", kNarrow ? "" : "(double)", std::isnan(x) ? "NAN" : "INFINITY");
  }
  std::array<char, 32> digits;
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), x).ptr);
  return Text(text, text.find_first_of(".e") == std::string::npos ? ".0" : "", kNarrow ? "f" : "");
}

// "??" begins a trigraph, and a slash beside a star begins or ends a comment.
std::string Escaped(std::string_view text, std::string_view special) {
  std::string escaped;
  for (char before = 0; const char c : text) {
    const bool completes =
        (before == '?' && c == '?') || (before == '*' && c == '/') || (before == '/' && c == '*');
    if (completes || !absl::ascii_isprint(c)) {
      absl::StrAppendFormat(&escaped, "\\%03o", static_cast<unsigned char>(c));
    } else {
      if (special.find(c) != std::string_view::npos) escaped += '\\';
      escaped += c;
    }
    before = c;
  }
  return escaped;
}

}  // namespace

std::string_view TypeName(DType dtype) {
  switch (dtype) {
    case kFloat32: return "float";
    case kFloat64: return "double";
    case kInt32: return "int32_t";
    case kInt64: return "int64_t";
    case kInt8: return "int8_t";
    case kUint8:
    case kBool: return "uint8_t";
    default: Fail("C99 has no ", dtype);
  }
}

// The negation of the lowest integer is too large to be a literal of its type.
std::string Literal(DType dtype, uint64_t bits) {
  const auto low = static_cast<uint32_t>(bits);
  switch (dtype) {
    case kFloat32: return FloatLiteral(std::bit_cast<float>(low));
    case kFloat64: return FloatLiteral(std::bit_cast<double>(bits));
    case kInt32: return low == uint32_t{1} << 31 ? "INT32_MIN" : Text(static_cast<int32_t>(low));
    case kInt64: return bits == uint64_t{1} << 63 ? "INT64_MIN" : Text(static_cast<int64_t>(bits));
    case kInt8: return Text(int{static_cast<int8_t>(low)});
    default: return Text(low);
  }
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongestString = 4095;  // That C99 obliges a compiler to take.
  return Text("\"", Escaped(text.substr(0, kLongestString), "\"\\"), "\"");
}

std::string Comment(std::string_view text) { return Text("/* ", Escaped(text, ""), " */"); }

std::string Words(std::string_view name) {
  constexpr size_t kLongest = 48;  // C99 may ignore what follows an identifier's first 63.
  std::string words;
  for (bool is_apart = false; const char c : name) {
    if (words.size() >= kLongest) break;
    if (absl::ascii_isalnum(c)) {
      if (is_apart && !words.empty()) words += '_';
      words += c;
    }
    is_apart = !absl::ascii_isalnum(c);
  }
  return words;
}

std::string Identifiers::For(std::string_view prefix, std::string_view name) {
  const std::string words = Words(name);
  const std::string plain = Text(prefix, words.empty() ? "" : "_", words);
  std::string identifier = plain;
  while (!taken_.insert(absl::AsciiStrToLower(identifier)).second) {
    identifier = Text(plain, "_", ++repeats_[plain] + 1);
  }
  return identifier;
}

}  // namespace pullback::internal::codegen::c99
