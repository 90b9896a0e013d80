// twins MS: four functions with the same code, for a linker to fold. It is C and C++.
// Compiled twice, with and without -DSECOND, it has two of them in each unit.
#include <stdlib.h>
#include <time.h>

#define INLINE static inline __attribute__((always_inline))
#define WORK for (int n = 1000000; n--;) __asm__ volatile("")

void call_second(void);

// Each function and its inlined call have one word in common, and a line to themselves.
#ifdef SECOND
INLINE void turn_north(void) { WORK; }
static __attribute__((noipa)) void go_north(void) { turn_north(); }
INLINE void turn_southwards(void) { WORK; }
static __attribute__((noipa)) void _go_southwards(void) { turn_southwards(); }

void call_second(void) {
  go_north();
  _go_southwards();
  __asm__ volatile("");
}
#else
INLINE void turn_east(void) { WORK; }
static __attribute__((noipa)) void go_east(void) { turn_east(); }
INLINE void turn_westward(void) { WORK; }
__attribute__((noipa)) void go_westward(void) { turn_westward(); }

int main(int argc, char **argv) {
  while (argc > 1 && clock() < atol(argv[1]) * 1000) {
    go_east();
    go_westward();
    call_second();
  }
}
#endif
