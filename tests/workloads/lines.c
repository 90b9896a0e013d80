// lines MS: hot code that is inlined two levels deep, under a call that ends its line.
#include "workload.h"

#define INLINE static inline __attribute__((always_inline))

static volatile unsigned state = 1;

INLINE void innermost(void) {
  state = state * 1664525 + 1013904223;
  state = state ^ (state >> 7);
}

INLINE void middle(void) {
  for (int round = 0; round < 10000; round++)
    innermost();
}

static KEEP void enclosing(long us) {
  FOR_CPU_US(us) {
    middle();
  }
}

// The instruction after the call belongs to another line and another inlined function.
static KEEP void caller(long us) {
  enclosing(us);
  innermost();
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  caller(atol(argv[1]) * 1000);
  NO_TAIL_CALL();
}
