// frames SCENE MS [DEPTH]: uses CPU time under one kind of frame.
#include "workload.h"
#include <alloca.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

static long budget_us;

static KEEP void leaf(long us) { SPIN(us); }

static KEEP int compare(const void *left, const void *right) {
  return *(const int *)left - *(const int *)right;
}

static KEEP void through_qsort(void) {
  static int numbers[10000];
  FOR_CPU_US(budget_us) {
    for (int index = 0; index < 10000; index++)
      numbers[index] = index * 7919 % 10007;
    qsort(numbers, 10000, sizeof *numbers, compare);
  }
}

static KEEP void handler(int signal) {
  (void)signal;
  leaf(1000);
  NO_TAIL_CALL();
}

static KEEP void through_signal(int flags) {
  static char alternate[1 << 16];
  stack_t stack = {.ss_sp = alternate, .ss_size = sizeof alternate};
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
  CHECK(sigaltstack(&stack, NULL) == 0 && sigaction(SIGUSR1, &action, NULL) == 0);
  FOR_CPU_US(budget_us) raise(SIGUSR1);
}

static KEEP void through_vdso(void) {
  struct timespec now;
  FOR_CPU_US(budget_us) for (int call = 0; call < 1000; call++) {
    clock_gettime(CLOCK_MONOTONIC, &now);
    time(NULL);
  }
}

static KEEP void through_system_call(void) {
  static char buffer[1 << 16];
  int zeros = open("/dev/zero", O_RDONLY);
  FOR_CPU_US(budget_us) for (int call = 0; call < 100; call++)
    CHECK(read(zeros, buffer, sizeof buffer) > 0);
}

// Some CPUs are never interrupted in a stub's one jump, but they do fault there once its page
// is dropped. The stubs follow `_init`, and this function lies in another page.
static KEEP __attribute__((aligned(1 << 16))) void through_plt(int drop_stubs) {
  extern char _init[];
  const long page = PAGE;
  static const char *volatile text = "";
  FOR_CPU_US(budget_us) for (int call = 0; call < 1000; call++) {
    if (drop_stubs)
      CHECK(madvise((void *)((size_t)_init & -page), page, MADV_DONTNEED) == 0);
    size_t result = strlen(text);
    __asm__ volatile("" : : "r"(result) : "memory");
  }
}

// gcc finds this frame through a pointer that it keeps on the stack.
static KEEP void through_realigned(int size, int b, int c, int d, int e, int f, int stacked) {
  char aligned[64] __attribute__((aligned(64)));
  __asm__ volatile("" : : "r"(aligned), "r"(alloca(size)) : "memory");
  leaf(budget_us);
  __asm__ volatile("" : : "r"(b + c + d + e + f + stacked));
}

static KEEP void descend(int depth) {
  if (depth > 1)
    descend(depth - 1);
  else
    leaf(budget_us);
  NO_TAIL_CALL();
}

static KEEP void descend_large(int depth) {
  char frame[16 << 10];
  memset(frame, 0, sizeof frame);
  if (depth > 1)
    descend_large(depth - 1);
  else
    leaf(budget_us);
  __asm__ volatile("" : : "r"(frame) : "memory");
}

static KEEP void sleep_under_holes(void) {
  char frame[3 * PAGE];
  CHECK(madvise((void *)(((size_t)frame + PAGE) & -PAGE), PAGE, MADV_DONTNEED) == 0);
  usleep(budget_us);
  __asm__ volatile("" : : "r"(frame) : "memory");
}

// The bits of `path`, down to its highest, choose one of two calls at each level.
static void left(unsigned path), right(unsigned path);
#define BRANCH(name)                                                           \
  static KEEP void name(unsigned path) {                                       \
    if (path == 1)                                                             \
      leaf(200);                                                               \
    else                                                                       \
      (path & 1 ? right : left)(path >> 1);                                    \
    NO_TAIL_CALL();                                                            \
  }
BRANCH(left)
BRANCH(right)

static KEEP void branch(int depth) {
  unsigned paths = 1u << depth, path = 0;
  // Paths that came in order could keep step with the sampler.
  FOR_CPU_US(budget_us) left(paths | ((path = path * 1103515245 + 12345) >> 16) % paths);
}

int main(int argc, char **argv) {
  CHECK(argc > 2);
  const char *scene = argv[1];
  int depth = argc > 3 ? atoi(argv[3]) : 0;
  budget_us = atol(argv[2]) * 1000;
  if (is(scene, "qsort"))
    through_qsort();
  else if (is(scene, "signal"))
    through_signal(0);
  else if (is(scene, "alternate-stack"))
    through_signal(SA_ONSTACK);
  else if (is(scene, "vdso"))
    through_vdso();
  else if (is(scene, "system-call"))
    through_system_call();
  else if (is(scene, "plt"))
    through_plt(1);
  else if (is(scene, "resolver"))
    through_plt(0);
  else if (is(scene, "realigned"))
    through_realigned(argc, 2, 3, 4, 5, 6, 7);
  else if (is(scene, "deep"))
    descend(depth);
  else if (is(scene, "large"))
    descend_large(depth);
  else if (is(scene, "holes"))
    sleep_under_holes();
  else if (is(scene, "branches"))
    branch(depth);
  else
    CHECK(is(scene, "a known scene"));
  report("cpu_us", thread_cpu_us());
}
