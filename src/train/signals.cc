#include "train/signals.h"

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

namespace pullback::internal {
namespace {

constexpr std::array kSignals = {SIGINT, SIGTERM};

struct Handlers {
  std::mutex mutex;
  int users = 0;
  std::array<struct sigaction, kSignals.size()> before = {};
  std::atomic<bool> noted = false;
};
constinit Handlers handlers;

}  // namespace

SignalNote::SignalNote() {
  const std::scoped_lock lock(handlers.mutex);
  if (handlers.users++ > 0) return;
  handlers.noted = false;
  struct sigaction note = {};
  note.sa_handler = [](int) { handlers.noted = true; };
  note.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &note, &handlers.before[i]);
}

SignalNote::~SignalNote() {
  const std::scoped_lock lock(handlers.mutex);
  if (--handlers.users > 0) return;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &handlers.before[i], nullptr);
}

bool SignalNote::Noted() { return handlers.noted; }

}  // namespace pullback::internal
