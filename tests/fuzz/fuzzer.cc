// The fuzzer for the kind of file that PULLBACK_FUZZ_KIND names. tools/fuzz runs it.
#include <cstdlib>

#include "fuzz/exercise.h"
#include "fuzz/mutate.h"
#include "google/protobuf/text_format.h"
#include "onnx/onnx_pb.h"
#include "pullback/graph.pb.h"

namespace {

using google::protobuf::TextFormat;

const std::string& Kind() {
  static const std::string kind = std::getenv("PULLBACK_FUZZ_KIND");  // NOLINT(*-mt-unsafe)
  return kind;
}

// Empty unless the bytes are a message.
std::string MutatedAsMessage(std::string bytes, google::protobuf::Message&& message,
                             std::mt19937& random) {
  const bool is_text = Kind() == "pbtxt";
  if (!(is_text ? TextFormat::ParseFromString(bytes, &message) : message.ParseFromString(bytes))) {
    return "";
  }
  pullback::Mutate(message, random);
  return (is_text ? TextFormat::PrintToString(message, &bytes) : message.SerializeToString(&bytes))
             ? bytes
             : "";
}

}  // namespace

extern "C" {

size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  std::mt19937 random(seed);
  std::string changed;
  if (random() % 4 != 0 && (Kind() == "onnx" || Kind().starts_with("pb"))) {
    changed = Kind() == "onnx"
                  ? MutatedAsMessage({data, size}, onnx::ModelProto(), random)
                  : MutatedAsMessage({data, size}, pullback::proto::GraphFile(), random);
  }
  return changed.empty() || changed.size() > most ? LLVMFuzzerMutate(data, size, most)
                                                  : changed.copy(data, most);
}

int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  pullback::Exercise(Kind(), {data, size}).IgnoreError();
  return 0;
}

}  // extern "C"
