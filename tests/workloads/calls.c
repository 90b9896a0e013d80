// Times some of the kernel's work, and reports picoseconds for each. Of many short batches it takes
// the lower quartile, since other guests of the host can only slow a batch down.
#include "workload.h"
#include <sys/mman.h>
#include <sys/wait.h>

enum { BATCHES = 41, PAGES = 1000 };

static char *own_path;

static char *map(long bytes) {
  char *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mapped != MAP_FAILED);
  return mapped;
}

static long ask_for_parent(void) {
  for (int call = 0; call < 10000; call++)
    syscall(SYS_getppid);
  return 10000;
}

static long fault(void) {
  volatile char *pages = map(PAGES * PAGE);
  madvise((void *)pages, PAGES * PAGE, MADV_NOHUGEPAGE);
  for (int page = 0; page < PAGES; page++)
    pages[page * PAGE] = 1;
  CHECK(munmap((void *)pages, PAGES * PAGE) == 0);
  return PAGES;
}

static long map_and_unmap(void) {
  for (int call = 0; call < 1000; call++)
    CHECK(munmap(map(16 * PAGE), 16 * PAGE) == 0);
  return 1000;
}

static long fork_and_exec(void) {
  for (int call = 0; call < 5; call++) {
    pid_t child = fork();
    if (child == 0)
      CHECK(execl(own_path, own_path, "exit", NULL) == 0);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  return 5;
}

static long long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int compare(const void *one, const void *other) {
  return (*(long long *)one > *(long long *)other) - (*(long long *)one < *(long long *)other);
}

static void measure(const char *name, long (*batch)(void)) {
  long long times[BATCHES];
  for (int index = 0; index < BATCHES; index++) {
    long long start = now_ns();
    long count = batch();
    times[index] = (now_ns() - start) * 1000 / count;
  }
  qsort(times, BATCHES, sizeof *times, compare);
  report(name, times[BATCHES / 4]);
}

int main(int argc, char **argv) {
  own_path = argv[0];
  if (argc > 1)
    return 0;
  measure("getppid", ask_for_parent);
  measure("fault", fault);
  measure("mmap", map_and_unmap);
  measure("exec", fork_and_exec);
}
