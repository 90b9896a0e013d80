// Dies in the way that its argument names.
#include "workload.h"
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

static int *volatile nowhere;
static void (*volatile nothing)(void);
static pthread_barrier_t barrier;

KEEP void fault(void) { *nowhere = 1; }

KEEP int recurse(int depth) {
  volatile char frame[40];
  frame[0] = depth;
  return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

KEEP void report_and_raise(int number) {
  CHECK(write(STDERR_FILENO, "report\n", 7) == 7);
  signal(number, SIG_DFL);
  raise(number);
}

KEEP void hoard(void) {
  for (int turn = 0; turn < 1024; turn++)
    memset(nowhere = malloc(1 << 20), 1, 1 << 20);
}

KEEP void *fault_together(void *unused) {
  pthread_barrier_wait(&barrier);
  fault();
  return unused;
}

KEEP void die(const char *how) {
  static char stack[1 << 16];
  struct sigaction action = {.sa_handler = report_and_raise, .sa_flags = SA_NODEFER | SA_ONSTACK};
  if (is(how, "signal_stack"))
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
  if (is(how, "signal_stack") || is(how, "handler"))
    CHECK(sigaction(SIGSEGV, &action, NULL) == 0);

  if (is(how, "abort")) {
    abort();
  } else if (is(how, "overflow")) {
    recurse(0);
  } else if (is(how, "null_call")) {
    nothing();
  } else if (is(how, "terminate")) {
    raise(SIGTERM);
  } else if (is(how, "hoard")) {
    hoard();
  } else if (is(how, "threads")) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 4);
    for (int turn = 0; turn < 4; turn++)
      CHECK(pthread_create(&thread, NULL, fault_together, NULL) == 0);
    pause();
  } else {
    fault();
  }
  NO_TAIL_CALL();
}

int main(int count, char **arguments) {
  CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
  if (count > 2)
    pause_for_test();
  die(arguments[1]);
  return 0;
}
