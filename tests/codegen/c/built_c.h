#pragma once

#include <memory>

#include "support/testing.h"

namespace pullback {

inline constexpr const char* kTrapping =
    "-fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error";
inline constexpr const char* kStrictC =
    "-std=c99 -Wall -Wextra -pedantic -Wdouble-promotion -Wshadow -Werror";

// What the command printed if it failed, and else nothing.
std::string ComplaintsOf(const std::string& command, const TempFolder& folder);

// A graph that has been saved as model.c, compiled and loaded, with a state of its own.
class BuiltC {
 public:
  explicit BuiltC(const Graph& graph, const SaveOptions& options = {},
                  const std::string& flags = "");

  // An error has the text of the status.
  absl::StatusOr<std::vector<Tensor>> Run(Feeds feeds = {}) const;

  std::string source() const { return ReadWholeFile(folder / "model.c"); }
  std::string header() const { return ReadWholeFile(folder / "model.h"); }
  int64_t workspace_bytes() const;

  TempFolder folder;

 private:
  std::vector<std::string> inputs_;
  std::vector<Tensor> outputs_;
  std::shared_ptr<void> library_;
};

void DeclareOutputs(Graph& graph, const Values& outputs);

// Run after run, from the graph's state, which this advances.
void ExpectLikeTheLibrary(const BuiltC& built, const Graph& graph, Feeds feeds, double tolerance,
                          int runs = 1, std::optional<bool> training = {});

}  // namespace pullback
