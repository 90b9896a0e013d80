// spawn HOW COUNT MS PROGRAM...: runs COUNT actors of MS each, taking the programs in turn.
//
// HOW is `plain`, `one-pid` (all get one PID; for a PID namespace of the test's own) or `memfd`.
#include "workload.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/wait.h>

static pid_t wanted_pid = 5000;

static void choose_next_pid(void) {
  FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "w");
  CHECK(last && fprintf(last, "%d", wanted_pid - 1) > 0 && fclose(last) == 0);
}

static void exec_from_memfd(char **command) {
  int file = open(command[0], O_RDONLY), memory = memfd_create("program", 0);
  CHECK(sendfile(memory, file, NULL, 1 << 30) > 0);
  fexecve(memory, command, environ);
}

int main(int argc, char **argv) {
  CHECK(argc > 4);
  int reused = 0;
  for (int index = 0; index < atoi(argv[2]); index++) {
    char *command[] = {argv[4 + index % (argc - 4)], "spin", argv[3], NULL};
    if (is(argv[1], "one-pid"))
      choose_next_pid();
    pid_t child = fork();
    if (child == 0) {
      if (is(argv[1], "memfd"))
        exec_from_memfd(command);
      else
        execv(command[0], command);
      _exit(99);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    reused += child == wanted_pid;
    wanted_pid = child;
  }
  struct rusage used;
  CHECK(getrusage(RUSAGE_CHILDREN, &used) == 0);
  report("children_us", (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000LL +
                            used.ru_utime.tv_usec + used.ru_stime.tv_usec);
  report("reused", reused);
  report("pid", getpid());
}
