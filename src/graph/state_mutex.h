#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace pullback::internal {

// A shared mutex that serves threads in the order in which they ask. With std::shared_mutex,
// readers that overlap keep a writer out for ever. It is Mellor-Crummey and Scott's fair ticket
// lock, with sleeping in place of spinning.
class StateMutex {
 public:
  // NOLINTBEGIN(readability-identifier-naming): the standard's locks call these.
  void lock() { Await(asked_.fetch_add(kWriter), kEveryone); }
  void unlock() { Finish(kWriter); }
  void lock_shared() { Await(asked_.fetch_add(kReader), kWriters); }
  void unlock_shared() { Finish(kReader); }
  // NOLINTEND(readability-identifier-naming)

 private:
  // A count has the writers in its lower half, and the readers in its upper.
  static constexpr uint64_t kWriter = 1;
  static constexpr uint64_t kReader = uint64_t{1} << 32;
  static constexpr uint64_t kWriters = kReader - 1;
  static constexpr uint64_t kEveryone = ~uint64_t{0};

  // Returns once those of `whom` that asked earlier have finished.
  void Await(uint64_t earlier, uint64_t whom) {
    const auto is_turn = [&] { return ((finished_ ^ earlier) & whom) == 0; };
    if (is_turn()) return;
    std::unique_lock lock(sleep_);
    ++sleepers_;
    wake_.wait(lock, is_turn);
    --sleepers_;
  }

  void Finish(uint64_t one) {
    finished_ += one;
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(sleep_);
    wake_.notify_all();
  }

  std::atomic<uint64_t> asked_ = 0;
  std::atomic<uint64_t> finished_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex sleep_;
  std::condition_variable wake_;
};

}  // namespace pullback::internal
