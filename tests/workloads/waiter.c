// waiter STEP...: waits, faults and makes calls, and reports how much by its own measure.
//
//   sleep         a second of short sleeps
//   lock          a second of waiting for a lock
//   switch        two threads on one CPU hand over 50,000 times a second, for 0.8 s
//   touch FILE    faults on 2,000 pages each of that file, the heap, the stack and anonymous memory
//   ask N         calls getppid N times
//   pause
#include "workload.h"
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define PAGES 2000

static long long now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

// Reports the time that the calling thread spends off the CPU in `work`.
static void measure(const char *name, void work(void)) {
  long long before = now_us() - thread_cpu_us();
  work();
  report(name, now_us() - thread_cpu_us() - before);
}

static KEEP void nap(void) {
  for (int round = 0; round < 500; round++)
    usleep(2000);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t turns[2];

static KEEP void *hold(void *) {
  for (int round = 0; round < 10; round++) {
    sem_wait(&turns[1]);
    pthread_mutex_lock(&lock);
    sem_post(&turns[0]);
    usleep(100000);
    pthread_mutex_unlock(&lock);
  }
  return NULL;
}

static KEEP void contend(void) {
  for (int round = 0; round < 10; round++) {
    sem_post(&turns[1]);
    sem_wait(&turns[0]);
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
  }
}

static volatile int done;

static void hand_over(int own) {
  for (long long end = now_us() + 15; now_us() < end;)
    ;
  sem_post(&turns[!own]);
  sem_wait(&turns[own]);
}

static KEEP void *answer(void *) {
  sem_wait(&turns[1]);
  while (!done)
    hand_over(1);
  return NULL;
}

static KEEP void rally(void) {
  for (long long end = now_us() + 800000; now_us() < end;)
    hand_over(0);
  done = 1;
  sem_post(&turns[1]);
  NO_TAIL_CALL();
}

static void beside(void *other(void *), const char *name, void work(void)) {
  pthread_t thread;
  CHECK(sem_init(&turns[0], 0, 0) == 0 && sem_init(&turns[1], 0, 0) == 0);
  CHECK(pthread_create(&thread, NULL, other, NULL) == 0);
  measure(name, work);
  pthread_join(thread, NULL);
}

static KEEP void write_pages(volatile char *start) {
  for (long page = PAGES - 1; page >= 0; page--)
    start[page * PAGE] = 1;
}

static KEEP void touch(const char *path) {
  int file = open(path, O_RDONLY);
  char *areas[] = {
      mmap(NULL, PAGES * PAGE, PROT_WRITE, MAP_PRIVATE, file, 0),
      mmap(NULL, PAGES * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
      sbrk(PAGES * PAGE),
      alloca(PAGES * PAGE),
  };
  for (int n = 0; n < 4; n++) {
    CHECK(areas[n] != MAP_FAILED);
    write_pages(areas[n]);
  }
  NO_TAIL_CALL();
}

static KEEP void ask(long times) {
  for (long call = 0; call < times; call++)
    syscall(SYS_getppid);
}

int main(int, char **word) {
  struct rusage before, after;
  CHECK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
  getrusage(RUSAGE_SELF, &before);
  while (*++word) {
    if (is(*word, "sleep")) {
      measure("slept", nap);
    } else if (is(*word, "lock")) {
      beside(hold, "locked", contend);
    } else if (is(*word, "switch")) {
      cpu_set_t one = {0};
      CPU_SET(sched_getcpu(), &one);
      CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
      // Where it is allowed, this keeps other work off that CPU.
      sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
      beside(answer, "rallied", rally);
    } else if (is(*word, "touch")) {
      touch(*++word);
    } else if (is(*word, "ask")) {
      ask(atol(*++word));
    } else {
      CHECK(is(*word, "pause"));
      pause_for_test();
    }
  }
  getrusage(RUSAGE_SELF, &after);
  report("faults", after.ru_minflt + after.ru_majflt);
  report("switches", after.ru_nvcsw + after.ru_nivcsw - before.ru_nvcsw - before.ru_nivcsw);
}
