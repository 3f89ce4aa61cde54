#include "io/frozen_weights.h"

#include "base/type.h"
#include "graph/state_store.h"
#include "io/json.h"

namespace pullback::internal {
namespace {

constexpr const char* kKey = "pullback_frozen";
constexpr const char* kWhat = "the list of frozen weights";

}  // namespace

uint32_t ChecksumOfTensor(const std::string& name, const Tensor& tensor, uint32_t sum) {
  return Checksum(BytesOf(tensor), Checksum(Text(name, TypeOf(tensor)), sum));
}

uint32_t ChecksumOfWeight(StateStore& store, const std::string& name, uint32_t sum) {
  const Tensor& tensor = store.At(name);
  return store.narrow.contains(name) ? ChecksumOfTensor(name, tensor.Cast(kFloat32), sum)
                                     : ChecksumOfTensor(name, tensor, sum);
}

void WriteFrozen(const FrozenWeights& frozen, Metadata& metadata) {
  if (!frozen.empty()) metadata[kKey] = OnJson(kWhat, [&] { return Json(frozen).dump(); });
}

FrozenWeights ReadFrozen(const Metadata& metadata) {
  if (!metadata.contains(kKey)) return {};
  return OnJson(kWhat, [&] {
    const Json json = Json::parse(metadata.at(kKey));
    FrozenWeights frozen;
    for (const auto& [name, sum] : json.get_ref<const Json::object_t&>()) {
      frozen[name] = IntegerOf<uint32_t>(sum);
    }
    return frozen;
  });
}

void RequireSameFrozen(const FrozenWeights& frozen, const State& state) {
  StateStore& store = state.store();
  const auto lock = store.LockToRead();
  for (const auto& [name, sum] : frozen) {
    const auto held = store.tensors.find(name);
    if (held != store.tensors.end() && ChecksumOfWeight(store, name) == sum) continue;
    throw Error(Text("it was trained on another base model, and leaves out the frozen weights \"",
                     name, "\", which ", held == store.tensors.end() ? "this one lacks" : "differ"),
                absl::StatusCode::kFailedPrecondition);
  }
}

}  // namespace pullback::internal
