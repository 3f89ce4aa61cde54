// Puts a new head on a BERT-like encoder from ONNX, and trains both on sentences of varying length.
// Usage: fine_tune ENCODER.onnx SENTENCES.npz
// The archive has the int64 arrays "ids", with all sentences' tokens end to end, "lengths" and
// "labels", which are 0 or 1. `make interop` prepares both files.
#include <pullback/pullback.h>

#include <iostream>

namespace pb = pullback;

namespace {

absl::StatusOr<pb::Dataset> ReadSentences(const char* path) {
  absl::StatusOr<pb::NamedTensors> arrays = pb::LoadNpz(path);
  if (!arrays.ok()) return arrays.status();
  std::span<const int64_t> ids = (*arrays)["ids"].values<int64_t>();
  const std::span<const int64_t> labels = (*arrays)["labels"].values<int64_t>();
  std::vector<pb::NamedTensors> sentences;
  for (const size_t length : (*arrays)["lengths"].values<int64_t>()) {
    if (length > ids.size() || sentences.size() == labels.size()) {
      return absl::InvalidArgumentError("the lengths do not fit the ids and labels");
    }
    sentences.push_back({{"ids", pb::Tensor(ids.first(length))},
                         {"label", pb::Tensor::Scalar(labels[sentences.size()])}});
    ids = ids.subspan(length);
  }
  return PaddedDataset(std::move(sentences), {.padded = {"ids"}, .mask_dtype = pb::kInt64});
}

absl::Status FineTune(const char* encoder_path, const char* sentences_path) {
  const absl::StatusOr<pb::Graph> encoder = pb::Load(encoder_path);
  if (!encoder.ok()) return encoder.status();
  const absl::StatusOr<pb::Dataset> data = ReadSentences(sentences_path);
  if (!data.ok()) return data.status();

  pb::Graph graph(encoder->state());
  const pb::Value ids = graph.Input("ids", pb::kInt64, {"batch", "length"});
  const pb::Value mask = graph.Input("mask", pb::kInt64, {"batch", "length"});
  const pb::Value label = graph.Input("label", pb::kInt64, {"batch"});
  const pb::Value tokens =
      CallGraph(graph, *encoder,
                {{"input_ids", ids}, {"attention_mask", mask}, {"token_type_ids", ZerosLike(ids)}},
                {"last_hidden_state"})[0];
  const pb::Value real = Unsqueeze(Cast(mask, pb::kFloat32), 2);
  const pb::Value logits =
      pb::layers::Dense("head", Sum(tokens * real, {.axes = {1}}) / Sum(real, {.axes = {1}}), 2);

  const int64_t held_out = data->size / 5;
  return Train(graph,
               {{SparseSoftmaxCrossEntropy(logits, label), pb::AdamW{.learning_rate = 5e-5}}},
               data->Part(held_out, data->size),
               {.epochs = 2,
                .batch = {.size = 16},
                .validation = data->Part(0, held_out),
                .metrics = {{"accuracy", logits, label, pb::Accuracy}}})
      .status();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: fine_tune ENCODER.onnx SENTENCES.npz\n";
    return 2;
  }
  const absl::Status status = FineTune(argv[1], argv[2]);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
