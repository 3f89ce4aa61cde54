#include "train/progress.h"

#include <unistd.h>

#include <cmath>
#include <iostream>

#include "absl/strings/str_format.h"

namespace pullback::internal {
namespace {

constexpr int kBarWidth = 24;
constexpr const char* kClearLine = "\r\x1b[K";

double EpochsDone(const TrainReport& report, double done) {
  return static_cast<double>(report.epoch - 1) + done;
}

}  // namespace

Progress::Progress(bool shown, int64_t epochs)
    : shown_(shown), terminal_(isatty(STDERR_FILENO) != 0), epochs_(epochs) {}

void Progress::ShowStep(const TrainReport& report, double done) {
  using std::chrono_literals::operator""ms;
  if (!first_) first_ = {Clock::now(), report.step, EpochsDone(report, done)};
  if (!shown_ || Clock::now() - last_ < (terminal_ ? 100ms : 30'000ms)) return;
  last_ = Clock::now();
  std::cerr << (terminal_ ? kClearLine + Describe(report, done) : Describe(report, done) + '\n');
}

void Progress::Say(const std::string& line) {
  last_ = Clock::now();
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
  return line + Pace(report, done);
}

// Such as ", 3.8 steps/s, 0:02:10 left".
std::string Progress::Pace(const TrainReport& report, double done) const {
  if (!first_ || report.step == first_->step) return "";
  const double seconds = std::chrono::duration<double>(Clock::now() - first_->time).count();
  const double rate = static_cast<double>(report.step - first_->step) / seconds;
  std::string text = rate < 1 ? absl::StrFormat(", %.1f s/step", 1 / rate)
                              : absl::StrFormat(", %.*f steps/s", rate < 100 ? 1 : 0, rate);
  const double epochs = EpochsDone(report, done);
  const double ahead = static_cast<double>(epochs_) - epochs;
  if (ahead > 0) {
    const int64_t left = std::llround(std::min(seconds * ahead / (epochs - first_->epochs), 1e15));
    absl::StrAppendFormat(&text, ", %d:%02d:%02d left", left / 3600, left / 60 % 60, left % 60);
  }
  return text;
}

}  // namespace pullback::internal
