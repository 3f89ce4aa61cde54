// The two encodings of a graph file, and its version.
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <limits>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "google/protobuf/io/coded_stream.h"
#include "graph/builder.h"
#include "graph/state_store.h"
#include "io/export_c.h"
#include "io/file.h"
#include "io/onnx/onnx.h"
#include "io/read_graph.h"
#include "io/write_graph.h"
#include "pullback/io.h"

namespace pullback {
namespace internal {
namespace {

using google::protobuf::TextFormat;

constexpr uint32_t kFormatVersion = 2;
constexpr size_t kLargestMessage = std::numeric_limits<int>::max();

constexpr const char* kDamaged = "it is cut short, damaged or not a binary Pullback graph";
// 2 is the wire type of bytes.
constexpr int kDataTag = proto::GraphFile::kDataFieldNumber << 3 | 2;

std::string GraphExtensionOf(const std::filesystem::path& path, const char* others = "") {
  std::string extension = ExtensionOf(path);
  Require(extension == ".pb" || extension == ".pbtxt" || extension == ".onnx",
          "a graph file's name must end in .pb, .pbtxt or .onnx", others);
  return extension;
}

// The earliest that can hold the graph, so that earlier releases open what they can.
uint32_t VersionFor(const proto::Graph& graph) {
  const auto is_narrow = [](const proto::Tensor& tensor) { return tensor.has_stored_as(); };
  return std::ranges::any_of(graph.parameter(), is_narrow) ||
                 std::ranges::any_of(graph.variable(), is_narrow) ||
                 std::ranges::any_of(graph.node(), &proto::Node::has_scope)
             ? 2
             : 1;
}

void RequireKnownVersion(const proto::GraphFile& file) {
  Require(file.format_version() <= kFormatVersion, "format version ", file.format_version(),
          " is newer than this Pullback, which reads up to version ", kFormatVersion);
}

// A subgraph is three messages deep. The room to spare lets the builder be the one that refuses.
int DeepestMessage(const Limits& limits) {
  return 3 * static_cast<int>(std::clamp<int64_t>(limits.nesting, 0, 1 << 20)) + 30;
}

struct FirstError : google::protobuf::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view cause) override {
#else
  void AddError(int line, int column, const std::string& cause) override {
#endif
    if (!text.empty()) return;
    // The parser's own words give only the character's first byte.
    const bool foreign = absl::StartsWith(cause, "Interpreting non ascii");
    text = Text("line ", line + 1, ", column ", column + 1, ": ",
                foreign ? "only ASCII may stand outside strings and comments; look for a no-break "
                          "space or a curly quote"
                        : std::string(cause));
  }

  std::string text;
};

// Returns the line of each node.
std::vector<int> ParseText(std::string text, const Limits& limits, proto::GraphFile& file) {
  Require(!text.empty(), "the file is empty");
  Require(text.size() <= kLargestMessage, "the file is over 2 GB, which a text graph cannot be");
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  Require(text.find('\0') == std::string::npos, "it is not UTF-8 text; save it as UTF-8");
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  FirstError error;
  TextFormat::ParseInfoTree places;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&places);
  parser.SetRecursionLimit(DeepestMessage(limits));
  if (!parser.ParseFromString(text, &file)) {
    RequireKnownVersion(file);  // It comes first, and explains an unknown field better.
    Fail(error.text);
  }
  std::vector<int> lines;
  const auto* graph =
      places.GetTreeForNested(proto::GraphFile::descriptor()->FindFieldByName("graph"), -1);
  for (int index = 0; index < file.graph().node_size(); ++index) {
    // Nodes written as one list, `node: [{...}, {...}]`, have one place between them.
    const auto* node = proto::Graph::descriptor()->FindFieldByName("node");
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // Older versions have nothing else.
    const int line = graph->GetLocation(node, index).line;
#pragma GCC diagnostic pop
    if (line < 0) return {};
    lines.push_back(line + 1);
  }
  return lines;
}

// Notes where the entries of `data` lie, and returns the other fields.
std::string ReadAllButData(TensorSource& source) {
  constexpr uint64_t kLongestHead = 15;  // A tag and one number.
  const InputFile& file = source.file.emplace(source.path);
  Require(file.size() > 0, "the file is empty");
  std::string fields;
  for (uint64_t offset = 0; offset < file.size();) {
    const std::string head = file.Read(offset, std::min(kLongestHead, file.size() - offset));
    google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(head.data()),
                                                  static_cast<int>(head.size()));
    const uint32_t tag = stream.ReadTag();
    uint64_t number = 0;
    const bool whole = tag != 0 && stream.ReadVarint64(&number);
    const uint64_t start = offset + stream.CurrentPosition();
    const uint64_t size = (tag & 7) == 2 ? number : 0;
    Require(whole && size <= file.size() - start &&
                (tag == kDataTag || fields.size() + kLongestHead + size <= kLargestMessage),
            kDamaged);
    if (tag == kDataTag) {
      source.data.push_back({start, size});
    } else {
      fields += file.Read(offset, start + size - offset);
    }
    offset = start + size;
  }
  return fields;
}

void ParseBinary(TensorSource& source, const Limits& limits, proto::GraphFile& file) {
  const std::string fields = ReadAllButData(source);
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(fields.data()),
                                                static_cast<int>(fields.size()));
  stream.SetRecursionLimit(DeepestMessage(limits));
  const bool parsed = file.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
  Require(parsed && file.has_format_version(), kDamaged);
  RequireKnownVersion(file);
  const size_t size = file.ByteSizeLong();
  file.DiscardUnknownFields();
  Require(file.ByteSizeLong() == size, "it is damaged: it has fields that format version ",
          file.format_version(), " lacks");
}

std::vector<int> Parse(TensorSource& source, const Limits& limits, proto::GraphFile& file) {
  std::vector<int> node_lines;
  if (GraphExtensionOf(source.path) == ".pbtxt") {
    node_lines = ParseText(ReadFile(source.path), limits, file);
  } else {
    ParseBinary(source, limits, file);
  }
  RequireKnownVersion(file);
  Require(file.format_version() > 0,
          "it must begin with \"format_version: ", VersionFor(file.graph()), "\"");
  Require(file.format_version() >= VersionFor(file.graph()),
          "scope or stored_as needs format version 2");
  Require(file.has_graph(), "it is cut short: there is no graph in it");
  Require(CanCountOn(file.graph().step()), "its step is out of range");
  return node_lines;
}

void WriteText(const proto::GraphFile& file, AtomicFile& out) {
  TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  Require(file.ByteSizeLong() <= kLargestMessage && printer.PrintToString(file, &text) &&
              text.size() <= kLargestMessage,
          "a text graph cannot be over 2 GB; save it as .pb");
  out.Write(text);
}

void WriteBinary(const proto::GraphFile& file, const TensorSink& sink, AtomicFile& out) {
  Require(file.ByteSizeLong() <= kLargestMessage,
          "the nodes and small tensors alone are over 2 GB");
  out.Write(file.SerializeAsString());
  for (const std::string_view elements : sink.data) {
    std::array<uint8_t, 11> head = {kDataTag};
    const uint8_t* end =
        google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(elements.size(), &head[1]);
    out.Write({reinterpret_cast<const char*>(head.data()), reinterpret_cast<const char*>(end)});
    out.Write(elements);
  }
}

void SaveGraph(const Graph& graph, const std::filesystem::path& path, const SaveOptions& options) {
  if (ExtensionOf(path) == ".c") return ExportC(graph, path, options);
  const std::string extension = GraphExtensionOf(path, ", or in .c for generated C");
  Require(options.dims.empty() && !options.training,
          "sizes of dimensions and a mode are only for a .c file");
  if (extension == ".onnx") return ExportOnnx(graph, path);
  const auto lock = graph.builder().state().store().LockToRead();
  TensorSink sink = {.readable = extension == ".pbtxt"};
  proto::GraphFile file;
  WriteGraph(graph, sink, *file.mutable_graph());
  file.set_format_version(VersionFor(file.graph()));
  AtomicFile out(path);
  sink.readable ? WriteText(file, out) : WriteBinary(file, sink, out);
  out.Commit();
}

Graph LoadGraph(const std::filesystem::path& path, const LoadOptions& options) {
  if (ExtensionOf(path) == ".onnx") return ImportOnnx(path, options);
  Require(options.dims.empty(), path.string(), ": only an ONNX model's sizes can be fixed");
  TensorSource source = {path};
  proto::GraphFile file;
  const std::vector<int> node_lines =
      Within(path.string(), [&] { return Parse(source, options.limits, file); });
  return ReadGraph(file.graph(), source, node_lines, options);
}

}  // namespace
}  // namespace internal

absl::Status Save(const Graph& graph, const std::filesystem::path& path,
                  const SaveOptions& options) {
  if (!graph.status().ok()) return graph.status();
  return internal::AboutFile(path, [&] { internal::SaveGraph(graph, path, options); });
}

absl::StatusOr<Graph> Load(const std::filesystem::path& path, const LoadOptions& options) {
  return internal::CatchErrors([&] { return internal::LoadGraph(path, options); });
}

}  // namespace pullback
