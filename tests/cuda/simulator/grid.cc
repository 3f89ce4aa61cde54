// The threads of a block are coroutines, which take turns from one barrier to the next.
#include <ucontext.h>

#include <array>
#include <csetjmp>
#include <utility>
#include <vector>

#include "simulator.h"

namespace simulator {
namespace {

struct Fiber {
  std::jmp_buf place;
  bool started;
  bool done;
  std::array<char, 256 << 10> stack;
};

struct Block {
  const KernelEntry* kernel = nullptr;
  const unsigned long long* arguments = nullptr;
  SimulatedThread current = {};
  std::jmp_buf scheduler = {};
  std::vector<Fiber> fibers = std::vector<Fiber>(256);
};

Block& TheBlock() {
  static Block block;
  return block;
}

// swapcontext would make a system call each time.
void Switch(std::jmp_buf& from, std::jmp_buf& to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

void Yield() {
  Block& block = TheBlock();
  Switch(block.fibers[block.current.thread.x].place, block.scheduler);
}

[[noreturn]] void RunFiber() {
  for (Block& block = TheBlock();; Yield()) {
    Fiber& fiber = block.fibers[block.current.thread.x];
    fiber.done = false;
    block.kernel->run(&block.current, block.arguments);
    fiber.done = true;
  }
}

void Start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = fiber.stack.size()};
  makecontext(&context, RunFiber, 0);
  if (_setjmp(TheBlock().scheduler) == 0) setcontext(&context);
}

// Runs a thread to its next barrier or its end, and returns whether it has ended.
bool Advance(Block& block, unsigned thread) {
  Fiber& fiber = block.fibers.at(thread);
  block.current.thread.x = thread;
  block.current.barrier = Yield;
  std::exchange(fiber.started, true) ? Switch(block.scheduler, fiber.place) : Start(fiber);
  return fiber.done;
}

// All threads must reach the same barriers, so if the first meets none the rest are plain calls.
void RunBlock(Block& block, unsigned threads) {
  if (Advance(block, 0)) {
    block.current.barrier = [] { Expect(false); };
    while (++block.current.thread.x < threads) block.kernel->run(&block.current, block.arguments);
    return;
  }
  for (unsigned thread = 1; thread < threads; ++thread) Expect(!Advance(block, thread));
  // The order alternates, so that a missing barrier shows whichever way the data flows.
  for (bool done = false, backward = true; !done; backward = !backward) {
    for (unsigned turn = 0; turn < threads; ++turn) {
      const bool ended = Advance(block, backward ? threads - 1 - turn : turn);
      Expect(turn == 0 || ended == done);
      done = ended;
    }
  }
}

}  // namespace

// The last block goes first, which shows if one depends on those before it.
void RunGrid(const KernelEntry& kernel, unsigned blocks, unsigned threads,
             const unsigned long long* arguments) {
  Block& block = TheBlock();
  block.kernel = &kernel;
  block.arguments = arguments;
  for (block.current.block.x = blocks; block.current.block.x-- > 0;) RunBlock(block, threads);
}

}  // namespace simulator
