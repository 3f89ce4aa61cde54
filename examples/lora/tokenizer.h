// GPT-2's byte-pair encoding, which many small language models share.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

class Tokenizer {
 public:
  // From the model's vocab.json.
  static absl::StatusOr<Tokenizer> Read(const char* path);

  // Outside ASCII it may split words otherwise than the model's own tokenizer does.
  absl::StatusOr<std::vector<int64_t>> Encode(std::string_view text) const;
  std::string Decode(std::span<const int64_t> ids) const;

 private:
  std::vector<std::string> Merged(std::string_view word) const;

  std::map<std::string, int64_t> ids_;  // By the token's bytes.
  std::map<int64_t, std::string> tokens_;
};
