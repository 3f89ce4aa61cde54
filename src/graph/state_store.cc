#include "graph/state_store.h"

#include "base/error.h"
#include "base/strided.h"

namespace pullback::internal {

void DeviceCopy::Fetch(Tensor& tensor) {
  if (newer != Newer::kDevice) return;
  Download(tensor);
  newer = Newer::kNeither;
}

void StateStore::Declare(const std::string& name, const Type& type,
                         absl::FunctionRef<Tensor()> make) {
  const std::unique_lock lock(mutex);
  if (!tensors.contains(name)) {
    const Tensor& made = tensors.emplace(name, make()).first->second;
    if (type.dtype == kFloat32 && IsHalfWidth(made.dtype())) {
      narrow.insert(name);
      ++storage_version;
    }
  }
  RequireInGraphs(name, type);
}

void StateStore::DeclareTransient(const std::string& name, Tensor tensor) {
  const std::unique_lock lock(mutex);
  Require(!tensors.contains(name) && transients_.emplace(name, std::move(tensor)).second,
          "the state already holds \"", name, "\"");
}

void StateStore::DropTransient(const std::string& name) {
  const std::unique_lock lock(mutex);
  const std::scoped_lock copies_lock(copies_mutex_);
  if (auto dropped = transients_.extract(name)) copies_.erase(&dropped.mapped());
}

Tensor& StateStore::At(std::string_view name) {
  for (auto* held : {&tensors, &transients_}) {
    if (const auto found = held->find(name); found != held->end()) return found->second;
  }
  throw Error(Text("the state holds no \"", name, "\""), absl::StatusCode::kNotFound);
}

Tensor& StateStore::At(std::string_view name, const Type& type) {
  Tensor& tensor = At(name);
  if (!type.Describes(tensor)) {
    Fail("the state holds \"", name, "\" as ", TypeOf(tensor), ", not ", type);
  }
  return tensor;
}

Type StateStore::TypeInGraphs(std::string_view name) {
  const Tensor& tensor = At(name);
  return {narrow.contains(name) ? kFloat32 : tensor.dtype(), ToShape(tensor.shape())};
}

void StateStore::RequireInGraphs(std::string_view name, const Type& type) {
  const Type held = TypeInGraphs(name);
  Require(held == type, "the state holds \"", name, "\" as ", held, ", not ", type);
}

void StateStore::Replace(std::string_view name, Tensor stored) {
  Tensor& tensor = At(name);
  if (stored.dtype() == tensor.dtype()) {
    NoteWrite(&tensor);
    return CopyElements(stored, tensor);
  }
  if (IsHalfWidth(stored.dtype())) {
    narrow.emplace(name);
  } else {
    narrow.erase(std::string(name));
  }
  tensor = std::move(stored);
  ++version;
  ++storage_version;
  const std::scoped_lock lock(copies_mutex_);
  copies_.erase(&tensor);
}

std::shared_lock<StateMutex> StateStore::LockToRead() {
  std::shared_lock lock(mutex);
  Fetch();
  return lock;
}

void StateStore::GiveBackStep(int64_t taken) {
  int64_t next = taken + 1;
  step.compare_exchange_strong(next, taken);
}

void StateStore::ForEachCopy(const Tensor* only,
                             absl::FunctionRef<void(Tensor&, DeviceCopy&)> visit) {
  if (!has_copies_) return;
  const std::scoped_lock lock(copies_mutex_);
  auto [entry, end] =
      only == nullptr ? std::pair(copies_.begin(), copies_.end()) : copies_.equal_range(only);
  for (; entry != end; ++entry) {
    if (entry->second != nullptr) visit(*entry->first, *entry->second);
  }
}

void StateStore::Fetch(const Tensor* only) {
  ForEachCopy(only, [](Tensor& tensor, DeviceCopy& copy) { copy.Fetch(tensor); });
}

void StateStore::NoteWrite(const Tensor* only) {
  ++version;
  ForEachCopy(only, [](Tensor&, DeviceCopy& copy) { copy.newer = DeviceCopy::Newer::kHost; });
}

void StateStore::WithDeviceCopy(Tensor& tensor,
                                absl::FunctionRef<void(std::unique_ptr<DeviceCopy>&)> use) {
  const std::scoped_lock lock(copies_mutex_);
  has_copies_ = true;
  use(copies_[&tensor]);
}

void StateStore::NoteWriteOnDevice(Tensor& tensor) {
  ++version;
  ForEachCopy(&tensor, [](Tensor&, DeviceCopy& copy) { copy.newer = DeviceCopy::Newer::kDevice; });
}

}  // namespace pullback::internal
