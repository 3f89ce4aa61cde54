#include "graph/state_store.h"

#include "base/error.h"

namespace pullback::internal {

void DeviceCopy::Fetch(Tensor& tensor) {
  if (newer != Newer::kDevice) return;
  Download(tensor);
  newer = Newer::kNeither;
}

void StateStore::Declare(const std::string& name, const Type& type,
                         absl::FunctionRef<Tensor()> make) {
  const std::unique_lock lock(mutex);
  if (!tensors.contains(name)) tensors.emplace(name, make());
  At(name, type);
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
