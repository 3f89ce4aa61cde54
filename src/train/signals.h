#pragma once

namespace pullback::internal {

// While one lives, the first SIGINT or SIGTERM is only noted, and a second ends the process. Signal
// handlers are the process's own, so all that live at once share the note.
class SignalNote {
 public:
  SignalNote();
  SignalNote(const SignalNote&) = delete;
  SignalNote& operator=(const SignalNote&) = delete;
  ~SignalNote();

  static bool Noted();
};

}  // namespace pullback::internal
