// Between the simulator and the kernels that it has compiled for the host.
#pragma once

struct SimulatedThread {
  struct Index {
    unsigned x;
  };
  Index block;
  Index thread;
  void (*barrier)();
};

struct KernelEntry {
  int arity;  // Each argument starts a word of its own.
  void (*run)(const SimulatedThread*, const unsigned long long* arguments);
};
