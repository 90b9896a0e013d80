// threads SCENE MS: threads that do known things at known times.
#include "workload.h"
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static long long now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static long long duration_us;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;

#define UNTIL_DONE for (long long done = now_us() + duration_us; now_us() < done;)

static KEEP void step_0(long us) { SPIN(us); }
static KEEP void step_1(long us) { SPIN(us); }
static KEEP void step_2(long us) { SPIN(us); }
static KEEP void spike(long us) { SPIN(us); }
static KEEP void nap(long us) { usleep(us); NO_TAIL_CALL(); }

// Is called STEM-K exactly while it is in step_K.
static void *renaming(void *stem) {
  report(stem, gettid());
  void (*steps[])(long) = {step_0, step_1, step_2};
  int turn = 0;
  FOR_CPU_US(duration_us) {
    char name[16];
    snprintf(name, sizeof name, "%s-%d", (char *)stem, turn % 3);
    prctl(PR_SET_NAME, name);
    steps[turn++ % 3](2000);
  }
  return NULL;
}

// Reports its lifetime. Its name says for how much of the time it sleeps.
static void *living(void *name) {
  long long born = now_us();
  prctl(PR_SET_NAME, name);
  UNTIL_DONE {
    if (!is(name, "asleep"))
      step_0(3000);
    if (!is(name, "busy"))
      nap(is(name, "asleep") ? duration_us : 5000);
  }
  long long lifetime = now_us() - born;
  // Writing the report may wait for the disk.
  prctl(PR_SET_NAME, "reporting");
  report(name, lifetime);
  return NULL;
}

static KEEP void hold_the_lock(void) {
  pthread_mutex_lock(&lock);
  nap(duration_us);
  pthread_mutex_unlock(&lock);
  NO_TAIL_CALL();
}

static KEEP void need_the_lock(void) {
  pthread_mutex_lock(&lock);
  pthread_mutex_unlock(&lock);
  NO_TAIL_CALL();
}

static KEEP void await_work(void) {
  static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&queue);
  pthread_cond_wait(&work, &queue);
  NO_TAIL_CALL();
}

static void *locking(void *name) {
  prctl(PR_SET_NAME, name);
  if (is(name, "holder")) {
    hold_the_lock();
    pthread_cond_signal(&work);
  } else if (is(name, "waiter")) {
    nap(100000);
    need_the_lock();
  } else {
    await_work();
  }
  return NULL;
}

static void together(void *(*body)(void *), char **names) {
  pthread_t threads[4];
  int count = 0;
  for (; names[count]; count++)
    CHECK(pthread_create(&threads[count], NULL, body, names[count]) == 0);
  while (count--)
    pthread_join(threads[count], NULL);
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  duration_us = atol(argv[2]) * 1000;
  if (is(argv[1], "rename"))
    together(renaming, (char *[]){"left", "right", NULL});
  if (is(argv[1], "live")) {
    // No thread waits for a page of code between reading its clock and changing its name.
    CHECK(mlockall(MCL_CURRENT) == 0);
    together(living, (char *[]){"busy", "dozing", "asleep", NULL});
  }
  if (is(argv[1], "lock"))
    together(locking, (char *[]){"holder", "waiter", "pool", NULL});
  if (is(argv[1], "spike")) {
    long long start = now_us();
    int has_spiked = 0;
    UNTIL_DONE {
      step_0(2000);
      nap(18000);
      if (now_us() > start + duration_us * 6 / 10 && !has_spiked++) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        report("spike", now.tv_sec * 1000000000LL + now.tv_nsec);
        spike(300000);
      }
    }
  }
}
