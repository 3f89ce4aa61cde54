#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "base/type.h"
#include "graph/state_mutex.h"
#include "pullback/state.h"

namespace pullback::internal {

// Whether a count of steps that a file holds leaves room to go on counting.
constexpr bool CanCountOn(int64_t count) { return count < int64_t{1} << 61; }

// A tensor of the state in a GPU's memory. Either side is brought up to date only when it is read.
struct DeviceCopy {
  enum class Newer : uint8_t { kNeither, kHost, kDevice };

  virtual ~DeviceCopy() = default;
  virtual void Download(Tensor& tensor) = 0;
  void Fetch(Tensor& tensor);

  Newer newer = Newer::kHost;
};

// The contents of a State. A tensor's elements move only when `storage_version` rises, so until
// then a program may keep a pointer to them. Its methods throw Error.
class StateStore : public std::enable_shared_from_this<StateStore> {
 public:
  // Adds the tensor that `make` returns, unless one of this name and type is there.
  void Declare(const std::string& name, const Type& type, absl::FunctionRef<Tensor()> make);
  // Programs, Get and Set use a transient tensor like any other, but it is not listed, cloned or
  // saved. No program that uses it may run once it is dropped.
  void DeclareTransient(const std::string& name, Tensor tensor);
  void DropTransient(const std::string& name);
  // While it is held, every tensor is up to date.
  std::shared_lock<StateMutex> LockToRead();
  // For a run that took this step and failed, unless another has drawn since.
  void GiveBackStep(int64_t taken);

  // For the rest the caller holds `mutex`. These two refuse a tensor that is missing or has another
  // type.
  Tensor& At(std::string_view name);
  Tensor& At(std::string_view name, const Type& type);

  // As graphs see it: float32 for one of `narrow`.
  Type TypeInGraphs(std::string_view name);
  void RequireInGraphs(std::string_view name, const Type& type);
  // Puts `stored`, in any dtype that can store it, in the place of a float32 tensor.
  void Replace(std::string_view name, Tensor stored);

  // Whoever reads a tensor on the host fetches it first, and whoever writes one notes that. Null
  // means all of them. Unless a GPU has used the state, neither takes a lock.
  void Fetch(const Tensor* only = nullptr);
  void NoteWrite(const Tensor* only = nullptr);

  // The copy is null until a GPU makes one.
  void WithDeviceCopy(Tensor& tensor, absl::FunctionRef<void(std::unique_ptr<DeviceCopy>&)> use);
  void NoteWriteOnDevice(Tensor& tensor);

  StateMutex mutex;
  std::map<std::string, Tensor, std::less<>> tensors;
  std::atomic<uint64_t> seed = 0;
  std::atomic<int64_t> step = 0;
  std::atomic<uint64_t> version = 0;          // Every write raises it.
  std::set<std::string, std::less<>> narrow;  // The float32 tensors that are stored in 16 bits.
  std::atomic<uint64_t> storage_version = 0;  // 0 if none ever was.
  std::atomic<int> runners = 0;               // Those prepared on it, which Replace would break.

 private:
  void ForEachCopy(const Tensor* only, absl::FunctionRef<void(Tensor&, DeviceCopy&)> visit);

  std::map<std::string, Tensor, std::less<>> transients_;
  std::atomic<bool> has_copies_ = false;
  std::mutex copies_mutex_;  // Readers of the state fetch side by side.
  std::map<Tensor*, std::unique_ptr<DeviceCopy>, std::less<>> copies_;
};

// The lock that a run holds on its state.
class RunLock {
 public:
  RunLock(StateStore& store, bool writes)
      : writing_(store.mutex, std::defer_lock), reading_(store.mutex, std::defer_lock) {
    writes ? writing_.lock() : reading_.lock();
  }

 private:
  std::unique_lock<StateMutex> writing_;
  std::shared_lock<StateMutex> reading_;
};

}  // namespace pullback::internal
