// bpf TURNS MS: loads a red and a green BPF program in turn, and runs each under its own caller.
// The programs are attached to nothing. A blue one runs last, ten times as long, and stays.
#include "callers.h"
#include <linux/bpf.h>
#include <sys/resource.h>

enum { LENGTH = 2000 };

static int program = -1;

static void load(const char *name) {
  static struct bpf_insn code[LENGTH];
  code[0] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1};
  for (int index = 1; index < LENGTH - 1; index++)
    code[index] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 3};
  code[LENGTH - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};

  union bpf_attr request;
  memset(&request, 0, sizeof request);
  request.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
  request.insn_cnt = LENGTH;
  request.insns = (unsigned long)code;
  request.license = (unsigned long)"MIT";
  strcpy(request.prog_name, name);
  program = syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof request);
  CHECK(program >= 0);
}

static KEEP void run(long us) {
  static char packet[64];
  union bpf_attr request;
  FOR_CPU_US(us) {
    memset(&request, 0, sizeof request);
    request.test.prog_fd = program;
    request.test.data_in = (unsigned long)packet;
    request.test.data_size_in = sizeof packet;
    request.test.repeat = 1000;
    CHECK(syscall(SYS_bpf, BPF_PROG_TEST_RUN, &request, sizeof request) == 0);
  }
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  // Only before Linux 5.11 do programs count against this limit.
  setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
  for (int turn = 0; turn < atoi(argv[1]); turn++) {
    load(turn % 2 ? "green_program" : "red_program");
    (turn % 2 ? call_green : call_red)(run, atol(argv[2]) * 1000);
    close(program);
    // The kernel frees the program's address after a grace period.
    usleep(100000);
  }
  load("blue_program");
  call_blue(run, 10 * atol(argv[2]) * 1000);
  pause_for_test();
}
