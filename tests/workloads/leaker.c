// Leaks a little and frees a lot, in every way that C or C++ can allocate.
#include "workload.h"
#include <malloc.h>
#include <pthread.h>
#include <sys/wait.h>
#ifdef __cplusplus
#include <new>
extern "C" {
#endif

static void *volatile sink;
static long long blocks, bytes;

static void *note(void *block, long size) {
  CHECK(block != NULL);
  blocks++, bytes += size;
  return sink = block;
}

// Allocates 48 bytes for each turn, and keeps them.
KEEP void leak(int turns) {
  while (turns--)
    sink = malloc(48);
  NO_TAIL_CALL();
}

KEEP void churn(int turns) {
  while (turns--) {
    void *block;
    free(note(malloc(1000), 1000));
    free(note(calloc(30, 100), 3000));
    block = note(realloc(note(realloc(sink = NULL, 64), 64), 5000), 5000);
    free(note(realloc(block, 200000), 200000));
    free(note(aligned_alloc(256, 1024), 1024));
    free(note(memalign(64, 700), 700));
    CHECK(posix_memalign(&block, 128, 900) == 0);
    free(note(block, 900));
#ifdef __cplusplus
    delete (long *)note(new long, sizeof(long));
    delete[] (char *)note(new char[2000], 2000);
    delete[] (char *)note(new (std::nothrow) char[300], 300);
#endif
  }
  NO_TAIL_CALL();
}

static long long time_churn(int turns) {
  long long start = thread_cpu_us();
  churn(turns);
  return thread_cpu_us() - start;
}

// Allocations that fail, and in C++ throw through the allocator.
KEEP void fail(int turns) {
  volatile size_t huge = (size_t)1 << 60;
  int failures = 0;
  while (turns--) {
    failures += (sink = malloc(huge)) == NULL;
#ifdef __cplusplus
    try {
      sink = new char[huge];
    } catch (const std::bad_alloc &) {
      failures++;
    }
#endif
  }
  report("failures", failures);
}

KEEP void leak_in_child(int turns) {
  leak(turns);
  NO_TAIL_CALL();
}

KEEP void *free_all(void *all) {
  for (void **block = (void **)all; *block; block++)
    free(*block);
  return NULL;
}

// Its blocks are freed by a child, which must not count, and half of them by another thread.
KEEP void share(int turns) {
  static void *all[101];
  for (int index = 0; index < 100; index++)
    all[index] = malloc(1000);
  if (fork() == 0) {
    free_all(all);
    leak_in_child(turns);
    _exit(0);
  }
  CHECK(wait(NULL) > 0);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, free_all, all + 50) == 0 && pthread_join(thread, NULL) == 0);
}

#ifdef __cplusplus
}
#endif

// Takes steps, each a name and a number.
int main(int count, char **arguments) {
  for (int at = 1; at + 1 < count; at += 2) {
    const char *step = arguments[at];
    int turns = atoi(arguments[at + 1]);
    if (is(step, "leak"))
      leak(turns);
    else if (is(step, "churn"))
      churn(turns);
    else if (is(step, "fail"))
      fail(turns);
    else if (is(step, "share"))
      share(turns);
    else if (is(step, "pause"))
      pause_for_test();
    else if (is(step, "drip"))
      for (;; usleep(20000))
        leak(turns);
    else if (is(step, "storm"))
      for (;;)
        churn(turns);
    else if (is(step, "time"))
      report("microseconds", time_churn(turns));
    else if (is(step, "exec"))
      execv(arguments[0], arguments + at + 1);
  }
  report("blocks", blocks);
  report("bytes", bytes);
}
