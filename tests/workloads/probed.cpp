// Calls one function from two others, a known number of times.
#include "workload.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdexcept>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <thread>
#include <vector>
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

__attribute__((section(".probes"))) volatile unsigned short shop_sold_semaphore;

namespace shop {
KEEP void sell(int, long price) {
  if (shop_sold_semaphore)
    STAP_PROBE1(shop, sold, price);
  if (price < 0)
    throw std::runtime_error("a refund");
}
} // namespace shop

extern "C" KEEP void often(int turns) {
  for (int turn = 0; turn < 3 * turns; turn++)
    shop::sell(turn, 1);
  NO_TAIL_CALL();
}

extern "C" KEEP int seldom(int turns) {
  int caught = 0;
  for (int turn = 0; turn < turns; turn++)
    try {
      shop::sell(turn, turn % 10 ? 1 : -1);
    } catch (const std::runtime_error &) {
      caught++;
    }
  return caught;
}

// Kills the process at any system call with a number from 335 to 423. Those of probes are there.
static void confine() {
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 335, 0, 2),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 424, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  sock_fprog program = {sizeof filter / sizeof *filter, filter};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

// Each of four threads and a child takes so many turns. A second argument has it pause around that.
int main(int count, char **arguments) {
  int turns = atoi(arguments[1]);
  confine();
  if (count > 2)
    pause_for_test();
  if (fork() == 0) {
    often(turns);
    _exit(0);
  }
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 4; thread++)
    threads.emplace_back(often, turns);
  int caught = seldom(turns), status;
  for (auto &thread : threads)
    thread.join();
  CHECK(wait(&status) > 0 && status == 0);
  if (count > 2)
    pause_for_test();
  report("caught", caught + seldom(0));
}
