#include "tokenizer.h"

#include <absl/strings/ascii.h>

#include <fstream>
#include <nlohmann/json.hpp>

namespace {

// The file spells each byte as a printable character: itself, or else the next from U+0100 on.
std::string BytesOf(std::string_view spelled) {
  static const std::string kUnprintable = [] {
    std::string bytes;
    for (int byte = 0; byte <= 173; ++byte) {
      if (byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173) {
        bytes += static_cast<char>(byte);
      }
    }
    return bytes;
  }();
  std::string bytes;
  for (size_t i = 0; i < spelled.size(); ++i) {
    size_t code = static_cast<unsigned char>(spelled[i]);
    if (code >= 0x80 && ++i < spelled.size()) code = (code & 0x1f) << 6 | (spelled[i] & 0x3f);
    bytes += code - 256 < kUnprintable.size() ? kUnprintable[code - 256] : static_cast<char>(code);
  }
  return bytes;
}

enum class Kind : uint8_t { kSpace, kLetter, kDigit, kOther };

Kind KindOf(char c) {
  if (absl::ascii_isspace(c)) return Kind::kSpace;
  if (absl::ascii_isdigit(c)) return Kind::kDigit;
  return absl::ascii_isalpha(c) || !absl::ascii_isascii(c) ? Kind::kLetter : Kind::kOther;
}

// A word is a contraction, or a run of one kind of character with the space before it.
size_t LengthOfWord(std::string_view text) {
  for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
    if (text.starts_with(ending)) return ending.size();
  }
  const Kind kind = KindOf(text[text.size() > 1 && text[0] == ' ' ? 1 : 0]);
  size_t end = 1;
  while (end < text.size() && KindOf(text[end]) == kind) ++end;
  return kind == Kind::kSpace && end > 1 && end < text.size() ? end - 1 : end;
}

}  // namespace

absl::StatusOr<Tokenizer> Tokenizer::Read(const char* path) {
  Tokenizer tokenizer;
  try {
    const auto ids =
        nlohmann::json::parse(std::ifstream(path)).get<std::map<std::string, int64_t>>();
    for (const auto& [spelled, id] : ids) {
      tokenizer.ids_[tokenizer.tokens_[id] = BytesOf(spelled)] = id;
    }
  } catch (const nlohmann::json::exception& error) {
    return absl::InvalidArgumentError(std::string(path) + ": " + error.what());
  }
  return tokenizer;
}

// Tokens are numbered in the order in which they were learnt, so the lowest merges first.
std::vector<std::string> Tokenizer::Merged(std::string_view word) const {
  std::vector<std::string> pieces;
  for (const char byte : word) pieces.emplace_back(1, byte);
  while (true) {
    std::pair<int64_t, size_t> best = {INT64_MAX, 0};
    for (size_t i = 1; i < pieces.size(); ++i) {
      const auto pair = ids_.find(pieces[i - 1] + pieces[i]);
      if (pair != ids_.end()) best = std::min(best, {pair->second, i});
    }
    if (best.second == 0) return pieces;
    pieces[best.second - 1] += pieces[best.second];
    pieces.erase(pieces.begin() + static_cast<int64_t>(best.second));
  }
}

absl::StatusOr<std::vector<int64_t>> Tokenizer::Encode(std::string_view text) const {
  std::vector<int64_t> ids;
  while (!text.empty()) {
    const size_t length = LengthOfWord(text);
    for (const std::string& piece : Merged(text.substr(0, length))) {
      if (!ids_.contains(piece)) return absl::NotFoundError("there is no token \"" + piece + "\"");
      ids.push_back(ids_.at(piece));
    }
    text.remove_prefix(length);
  }
  return ids;
}

std::string Tokenizer::Decode(std::span<const int64_t> ids) const {
  std::string text;
  for (const int64_t id : ids) text += tokens_.contains(id) ? tokens_.at(id) : "?";
  return text;
}
