// blocker MS: copies a large value into a BPF map of its own, again and again. During such a call
// the kernel runs no sampler on that CPU.
#include "workload.h"
#include <linux/bpf.h>
#include <sys/resource.h>

int main(int argc, char **argv) {
  static char value[1 << 18];
  unsigned key = 0;
  CHECK(argc == 2);
  // Only before Linux 5.11 does a map count as locked memory, so elsewhere this may fail.
  setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
  union bpf_attr request;
  memset(&request, 0, sizeof request);
  request.map_type = BPF_MAP_TYPE_ARRAY;
  request.key_size = sizeof key;
  request.value_size = sizeof value;
  request.max_entries = 1;
  int map = syscall(SYS_bpf, BPF_MAP_CREATE, &request, sizeof request);
  CHECK(map >= 0);
  memset(&request, 0, sizeof request);
  request.map_fd = map;
  request.key = (unsigned long)&key;
  request.value = (unsigned long)value;
  FOR_CPU_US(atol(argv[1]) * 1000)
  CHECK(syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &request, sizeof request) == 0);
  report("cpu_us", thread_cpu_us());
}
