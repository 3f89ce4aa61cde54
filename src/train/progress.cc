#include "train/progress.h"

#include <unistd.h>

#include <iostream>

#include "absl/strings/str_format.h"

namespace pullback::internal {
namespace {

constexpr int kBarWidth = 24;
constexpr const char* kClearLine = "\r\x1b[K";

}  // namespace

Progress::Progress(bool shown, int64_t epochs)
    : shown_(shown), terminal_(isatty(STDERR_FILENO) != 0), epochs_(epochs) {}

void Progress::ShowStep(const TrainReport& report, double done) {
  using std::chrono_literals::operator""ms;
  if (!shown_ || std::chrono::steady_clock::now() - last_ < (terminal_ ? 100ms : 30'000ms)) return;
  last_ = std::chrono::steady_clock::now();
  std::cerr << (terminal_ ? kClearLine + Describe(report, done) : Describe(report, done) + '\n');
}

void Progress::Say(const std::string& line) {
  last_ = std::chrono::steady_clock::now();
  if (shown_) std::cerr << (terminal_ ? kClearLine : "") + line + '\n';
}

std::string Progress::Describe(const TrainReport& report, double done) const {
  std::string bar(static_cast<size_t>(done * kBarWidth), '#');
  bar.resize(kBarWidth, '.');
  std::string line = absl::StrFormat(
      "epoch %d/%d %s step %d", report.epoch, epochs_,
      terminal_ ? "[" + bar + "]" : absl::StrFormat("%.0f%%", 100 * done), report.step);
  for (const auto& [name, score] : report.scores) {
    absl::StrAppendFormat(&line, ", %s %.4g", name, score);
  }
  return line;
}

}  // namespace pullback::internal
