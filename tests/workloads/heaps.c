// heaps: fills eight mappings and pauses. Then their ends keep moving, with no more memory in use.
#include "workload.h"
#include <sys/mman.h>

enum { HEAPS = 8, FILLED = 4 << 20, STEP = 64 << 10, STEPS = 1024, STRIDE = 128 << 20 };

static void map(char *address, size_t length) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  CHECK(mmap(address, length, PROT_READ | PROT_WRITE, flags, -1, 0) == address);
}

int main(void) {
  char *first = mmap(NULL, HEAPS * STRIDE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(first != MAP_FAILED && munmap(first, HEAPS * STRIDE) == 0);
  for (int heap = 0; heap < HEAPS; heap++) {
    map(first + heap * STRIDE, FILLED);
    memset(first + heap * STRIDE, 1, FILLED);
  }
  pause_for_test();
  for (;;) {
    for (int step = 0; step < STEPS; step++)
      for (int heap = 0; heap < HEAPS; heap++)
        map(first + heap * STRIDE + FILLED + step * STEP, STEP);
    for (int heap = 0; heap < HEAPS; heap++)
      CHECK(munmap(first + heap * STRIDE + FILLED, STEPS * STEP) == 0);
  }
}
