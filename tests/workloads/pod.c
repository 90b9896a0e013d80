// A pod's program, which spins in the function that -DWORK names.
//
//   pod            does nothing until SIGTERM, as a pod's sandbox must
//   pod steady     spins a tenth of the time until SIGTERM
//   pod SECONDS    spins for that long on the wall clock
#include "workload.h"
#include <signal.h>

static KEEP void WORK(long us) { SPIN(us); }

// The first process of a PID namespace ignores the signals that it has no handler for.
static void leave(int number __attribute__((unused))) { _exit(0); }

int main(int argc, char **argv) {
  signal(SIGTERM, leave);
  while (argc == 1)
    pause();
  int steady = is(argv[1], "steady");
  if (!steady) {
    signal(SIGALRM, leave);
    alarm(atoi(argv[1]));
  }
  for (;;) {
    WORK(100000);
    if (steady)
      usleep(900000);
  }
}
