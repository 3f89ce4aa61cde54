#include "io/export_c.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "codegen/c/write_c.h"
#include "graph/builder.h"
#include "io/file.h"
#include "runtime/describe_program.h"

namespace pullback::internal {
namespace {

namespace c99 = codegen::c99;

// Nothing can be escaped in an #include.
void RequireCanBeIncluded(const std::string& stem) {
  Require(stem.find_first_of("\"'\\") == std::string::npos && !absl::StrContains(stem, "??") &&
              std::ranges::none_of(stem, absl::ascii_iscntrl),
          "C cannot include a file whose name has a quote, a backslash, \"??\" or a control "
          "character");
  Require(!absl::EqualsIgnoreCase(stem, "math") && !absl::EqualsIgnoreCase(stem, "stdint"),
          "its header would hide <", stem, ".h>");
}

// The caller never named this file, and may well have a header of their own by that name.
void RequireReplaceable(const std::filesystem::path& header) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(header, ignored)) return;
  const InputFile old(header);
  const std::string_view banner = c99::kBanner.substr(0, c99::kBanner.size() - 1);
  Require(old.size() == 0 || (old.size() >= banner.size() && old.Read(0, banner.size()) == banner),
          header.filename().string(), " is in the way, and Pullback did not write it");
}

void RequireSizes(const Signature& signature, const DimBindings& dims) {
  std::set<std::string> names;
  for (const NamedType& input : signature.inputs) {
    for (const Dim& dim : input.type.shape) {
      for (const std::string& name : dim.Names()) names.insert(name);
    }
  }
  for (const auto& [name, size] : dims) {
    Require(names.contains(name), "the graph has no dimension \"", name, "\"");
    Require(size >= 0, "the dimension \"", name, "\" cannot be ", size);
  }
  for (const std::string& name : names) {
    Require(dims.contains(name), "C needs a size for the dimension \"", name, "\"");
  }
}

}  // namespace

void ExportC(const Graph& graph, const std::filesystem::path& path, const SaveOptions& options) {
  Require(!graph.outputs().empty(), "the graph declares no outputs");
  const std::filesystem::path header_path = std::filesystem::path(path).replace_extension(".h");
  RequireCanBeIncluded(path.stem());
  RequireReplaceable(header_path);
  Values outputs;
  std::vector<std::string> names;
  for (const auto& [name, value] : graph.outputs()) {
    outputs.push_back(value);
    names.push_back(name);
  }
  auto [source, signature] =
      DescribeProgram(graph, outputs, options.training, "SaveOptions::training");
  const DimBindings dims(options.dims.begin(), options.dims.end());
  RequireSizes(signature, dims);

  StateStore& store = graph.builder().state().store();
  const auto lock = store.LockToRead();
  const c99::Files files =
      c99::WriteC({path.stem(), std::move(source), std::move(signature), names, dims}, store);
  AtomicFile header(header_path);
  AtomicFile code(path);
  header.Write(files.header);
  code.Write(files.source);
  code.Flush();
  header.Commit();
  code.Commit();
}

}  // namespace pullback::internal
