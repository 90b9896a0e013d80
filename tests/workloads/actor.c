// A program in one colour that takes the steps given as its arguments, in order.
//
//   spin MS           use CPU time in the colour's code
//   pause             wait for the test
//   unlink            delete the program's file
//   fork              go on in a child, and wait for it
//   thread            go on in a second thread
//   leader-exit       go on in a second thread, once the first has ended
//   exec PROGRAM...   become another program
//   vfork MS PROGRAM...  spin in a vfork child that then execs, and spin again after it
//   exit STATUS
#include "colour.c"

#include "callers.h"
#include <pthread.h>
#include <sys/wait.h>

static const char *own_path;
static pthread_t leader;

static void *take_steps(void *steps);

static void *outlive_leader(void *steps) {
  CHECK(pthread_join(leader, NULL) == 0);
  return take_steps(steps);
}

static void await_child(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static KEEP void spin_around_vfork(long us, char **command) {
  pid_t child = vfork();
  if (child == 0) {
    CALL(ENTRY, us);
    execv(command[0], command);
    _exit(99);
  }
  await_child(child);
  CALL(ENTRY, us);
}

static KEEP void *take_steps(void *steps) {
  pthread_t thread;
  for (char **step = steps; *step; step++) {
    if (is(*step, "spin")) {
      CALL(ENTRY, atol(*++step) * 1000);
    } else if (is(*step, "pause")) {
      pause_for_test();
    } else if (is(*step, "unlink")) {
      CHECK(unlink(own_path) == 0);
    } else if (is(*step, "fork")) {
      pid_t child = fork();
      if (child != 0) {
        report("child", child);
        await_child(child);
        break;
      }
    } else if (is(*step, "thread")) {
      CHECK(pthread_create(&thread, NULL, take_steps, step + 1) == 0);
      CHECK(pthread_join(thread, NULL) == 0);
    } else if (is(*step, "leader-exit")) {
      leader = pthread_self();
      CHECK(pthread_create(&thread, NULL, outlive_leader, step + 1) == 0);
      pthread_exit(NULL);
    } else if (is(*step, "exec")) {
      CHECK(execv(step[1], step + 1) == 0);
    } else if (is(*step, "vfork")) {
      spin_around_vfork(atol(step[1]) * 1000, step + 2);
      break;
    } else {
      CHECK(is(*step, "exit"));
      exit(atoi(step[1]));
    }
  }
  exit(0);
}

int main(int argc, char **argv) {
  CHECK(argc > 1);
  own_path = argv[0];
  take_steps(argv + 1);
  NO_TAIL_CALL();
}
