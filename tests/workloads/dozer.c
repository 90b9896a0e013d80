// dozer COUNT REST_MS WORK_US: COUNT threads that each rest, and then work in a colour, for ever.
#include "colour.c"

#include "callers.h"
#include <pthread.h>

static long rest_us, work_us;

static KEEP void *doze(void *unused) {
  // So that processes which start together do not wake together.
  usleep(gettid() * 7919L * 1000 % rest_us);
  for (;;) {
    CALL(ENTRY, work_us);
    usleep(rest_us);
  }
  return unused;
}

int main(int argc, char **argv) {
  CHECK(argc == 4);
  rest_us = atol(argv[2]) * 1000;
  work_us = atol(argv[3]);
  pthread_attr_t small;
  CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 1 << 17) == 0);
  for (long started = 1; started < atol(argv[1]); started++) {
    pthread_t thread;
    CHECK(pthread_create(&thread, &small, doze, NULL) == 0);
  }
  puts("paused");
  fflush(stdout);
  doze(NULL);
  NO_TAIL_CALL();
}
