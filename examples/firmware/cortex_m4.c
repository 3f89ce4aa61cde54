/* Starts a Cortex-M4 on Arm's MPS2 board, whose memory at address 0 holds all of the program. */
#include <stdint.h>
#include <stdlib.h>

void _start(void); /* Newlib's, which calls main. */

static void reset(void) {
  volatile uint32_t* const coprocessor_access = (volatile uint32_t*)0xE000ED88;
  *coprocessor_access |= 0xFu << 20; /* Coprocessors 10 and 11 are the floating-point unit. */
  __asm__ volatile("dsb\n isb");
  _start();
}

static void fault(void) { _Exit(2); }

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t stack;
  void (*handlers[3])(void);
} vectors = {0x00400000, {reset, fault, fault}};
