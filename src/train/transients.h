// What one of the trainer's programs leaves for the next is kept in variables, which stay on the
// device. They are no part of the model, so the state neither lists nor saves them.
#pragma once

#include "graph/builder.h"

namespace pullback::internal {

// An input that the trainer feeds.
Value AddHiddenInput(Builder& builder, const Type& type);

// A variable that has no tensor until Transients holds it.
Value AddTransient(Builder& builder, const Type& type);
bool IsTransient(const std::string& name);

class Transients {
 public:
  explicit Transients(State state) : state_(std::move(state)) {}
  Transients(const Transients&) = delete;
  Transients& operator=(const Transients&) = delete;
  ~Transients();

  // Gives the variable a tensor of zeros for as long as this lives, and returns it.
  Value Hold(Value variable);

 private:
  State state_;
  std::vector<std::string> names_;
};

}  // namespace pullback::internal
