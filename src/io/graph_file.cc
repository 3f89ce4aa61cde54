// The two encodings of a graph file, and its version.
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <limits>

#include "absl/strings/ascii.h"
#include "io/file.h"
#include "io/read_graph.h"
#include "io/write_graph.h"
#include "pullback/io.h"

namespace pullback {
namespace internal {
namespace {

using google::protobuf::TextFormat;

constexpr uint32_t kFormatVersion = 1;
constexpr size_t kLargestMessage = std::numeric_limits<int>::max();
constexpr int kDeepestNesting = 100;  // What protobuf allows a binary message.

bool IsText(const std::filesystem::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  Require(extension == ".pb" || extension == ".pbtxt",
          "a graph file's name must end in .pb or .pbtxt");
  return extension == ".pbtxt";
}

void RequireKnownVersion(const proto::GraphFile& file) {
  Require(file.format_version() <= kFormatVersion, "format version ", file.format_version(),
          " is newer than this Pullback, which reads up to version ", kFormatVersion);
}

struct FirstError : google::protobuf::io::ErrorCollector {
  void AddError(int line, int column, const std::string& cause) override {
    if (text.empty()) text = Text("line ", line + 1, ", column ", column + 1, ": ", cause);
  }

  std::string text;
};

// Returns the line of each node.
std::vector<int> ParseText(std::string text, proto::GraphFile& file) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  Require(text.find('\0') == std::string::npos, "it is not UTF-8 text; save it as UTF-8");
  FirstError error;
  TextFormat::ParseInfoTree places;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&places);
  parser.SetRecursionLimit(kDeepestNesting);
  if (!parser.ParseFromString(text, &file)) {
    RequireKnownVersion(file);  // It comes first, and explains an unknown field better.
    Fail(error.text);
  }
  std::vector<int> lines;
  const auto* graph =
      places.GetTreeForNested(proto::GraphFile::descriptor()->FindFieldByName("graph"), -1);
  for (int index = 0; index < file.graph().node_size(); ++index) {
    // Nodes written as one list, `node: [{...}, {...}]`, have one place between them.
    const int line =
        graph->GetLocation(proto::Graph::descriptor()->FindFieldByName("node"), index).line;
    if (line < 0) return {};
    lines.push_back(line + 1);
  }
  return lines;
}

void ParseBinary(const std::string& bytes, proto::GraphFile& file) {
  const bool parsed = file.ParseFromString(bytes);
  Require(parsed && file.has_format_version(),
          "it is cut short, damaged or not a binary Pullback graph");
  RequireKnownVersion(file);
  const size_t size = file.ByteSizeLong();
  file.DiscardUnknownFields();
  Require(file.ByteSizeLong() == size, "it is damaged: it has fields that format version ",
          file.format_version(), " lacks");
}

std::vector<int> Parse(const std::filesystem::path& path, proto::GraphFile& file) {
  std::string contents = ReadFile(path);
  Require(!contents.empty(), "the file is empty");
  Require(contents.size() <= kLargestMessage,
          "the file is over 2 GB, which a protobuf message cannot be");
  std::vector<int> node_lines;
  if (IsText(path)) {
    node_lines = ParseText(std::move(contents), file);
  } else {
    ParseBinary(contents, file);
  }
  RequireKnownVersion(file);
  Require(file.format_version() > 0, "it must begin with \"format_version: ", kFormatVersion, "\"");
  Require(file.has_graph(), "it is cut short: there is no graph in it");
  return node_lines;
}

std::string Encode(const Graph& graph, bool as_text) {
  proto::GraphFile file;
  file.set_format_version(kFormatVersion);
  WriteGraph(graph, as_text, *file.mutable_graph());
  std::string contents;
  if (as_text) {
    TextFormat::Printer printer;
    printer.SetUseShortRepeatedPrimitives(true);
    printer.SetUseUtf8StringEscaping(true);
    printer.PrintToString(file, &contents);
  }
  Require((as_text ? contents.size() : file.ByteSizeLong()) <= kLargestMessage,
          "the graph is over 2 GB, which a protobuf message cannot be");
  return as_text ? contents : file.SerializeAsString();
}

}  // namespace
}  // namespace internal

absl::Status Save(const Graph& graph, const std::filesystem::path& path) {
  if (!graph.status().ok()) return graph.status();
  return internal::AboutFile(path, [&] {
    internal::WriteFileAtomically(path, internal::Encode(graph, internal::IsText(path)));
  });
}

absl::StatusOr<Graph> Load(const std::filesystem::path& path,
                           std::shared_ptr<const OpRegistry> ops) {
  proto::GraphFile file;
  const absl::StatusOr<std::vector<int>> node_lines =
      internal::AboutFile(path, [&] { return internal::Parse(path, file); });
  if (!node_lines.ok()) return node_lines.status();
  return internal::CatchErrors(
      [&] { return internal::ReadGraph(file.graph(), path, *node_lines, std::move(ops)); });
}

}  // namespace pullback
