/* Runs the filter and the network of write_firmware.cc, and compares them with the library. */
#include <math.h>
#include <stdio.h>

#include "filter.h"
#include "network.h"
#include "recording.h"

enum { kSamples = 64 };

/* The three never run at once, so they can share their memory. */
static union {
  filter_workspace filter;
  network_workspace network;
  recording_workspace recording;
} work;

static int agree(const float* actual, const float* expected, int count) {
  for (int i = 0; i < count; ++i) {
    if (!(fabsf(actual[i] - expected[i]) < 1e-4f)) return 0;
  }
  return 1;
}

static int fail(const char* cause) {
  puts(cause);
  return 1;
}

int main(void) {
  float positions[2 * kSamples], estimate[2], chances[4], expected_estimate[2], expected_chances[4];
  int status = recording_run(positions, expected_estimate, expected_chances, &work.recording);
  if (status != 0) return fail(recording_status_text(status));

  filter_state state = filter_initial_state;
  for (int i = 0; i < kSamples; ++i) {
    status = filter_run(&positions[2 * i], estimate, &state, &work.filter);
    if (status != 0) return fail(filter_status_text(status));
  }
  status = network_run(positions, chances, &work.network);
  if (status != 0) return fail(network_status_text(status));

  printf("angle %d mrad, in %d bytes of workspace\n", (int)(1000 * estimate[0]), (int)sizeof work);
  if (!agree(estimate, expected_estimate, 2)) return fail("the filter differs from the library");
  if (!agree(chances, expected_chances, 4)) return fail("the network differs from the library");
  puts("both agree with the library");
  return 0;
}
