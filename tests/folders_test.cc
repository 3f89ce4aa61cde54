#include <regex>

#include "paths.h"
#include "support/testing.h"

namespace pullback {
namespace {

TEST(Folders, IncludeOnlyThoseBelowThem) {
  const std::vector<std::string> upward = {
      "base", "graph",   "ops", "autodiff", "equations", "reference", "passes", "codegen", "cuda",
      "cpu",  "runtime", "io",  "check",    "sparse",    "train",     "cli",    "c_api"};
  const std::filesystem::path root = PULLBACK_SOURCE_DIR "/src";
  const std::regex include("#include \"(\\w+)/");
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    if (!entry.is_regular_file() || entry.path().parent_path() == root) continue;
    const auto own =
        std::ranges::find(upward, entry.path().lexically_relative(root).begin()->string());
    ASSERT_NE(own, upward.end()) << entry;
    const std::string text = ReadWholeFile(entry);
    for (std::sregex_iterator match(text.begin(), text.end(), include);
         match != std::sregex_iterator(); ++match) {
      EXPECT_EQ(std::count(own + 1, upward.end(), match->str(1)), 0)
          << entry << " includes " << match->str(1);
    }
  }
}

}  // namespace
}  // namespace pullback
