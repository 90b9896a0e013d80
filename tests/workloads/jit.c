// jit FORMAT TURNS MS [HOW]: puts two functions at one address in turn, and describes them in a
// `map`, in a `dump`, or in `none`. Each runs for MS milliseconds, under a caller of its own. With
// `twice` the code is in a memfd that is mapped once to be written and once to be run. With
// `remapped` each turn has a new mapping. With `unmapped`, `replaced` or `exec` it has one too, and
// only the first turn is described. `lagging` is `remapped`, with a file whose time is 30 ms behind.
// Build it with -DSLOWDOWN, a factor for MS.
#include "callers.h"
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>

#ifdef __aarch64__
// stp x29, x30, [sp, #-16]!; mov x29, sp; 1: subs x0, x0, #1; b.ne 1b; ldp x29, x30, [sp], #16; ret
static const uint32_t CODE[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#else
// push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret
static const unsigned char CODE[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#endif

static uint64_t now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static FILE *begin(const char *format) {
  char path[64];
  if (is(format, "none"))
    return NULL;
  snprintf(path, sizeof path, is(format, "map") ? "/tmp/perf-%d.map" : "/tmp/jit-%d.dump", getpid());
  FILE *file = fopen(path, "a+");
  CHECK(file != NULL);
  if (is(format, "dump")) {
    uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, getpid()};
    fwrite(header, sizeof header, 1, file);
    CHECK(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0) != MAP_FAILED);
  }
  return file;
}

static void describe(FILE *file, const char *format, void *code, const char *name) {
  uint64_t at = (uint64_t)code, length = 56 + strlen(name) + 1 + sizeof CODE;
  uint64_t load[] = {length << 32, now(CLOCK_MONOTONIC), 0, at, at, sizeof CODE, 0};
  if (is(format, "map")) {
    fprintf(file, "%lx %zx %s\n", at, sizeof CODE, name);
  } else if (is(format, "dump")) {
    fwrite(load, sizeof load, 1, file);
    fwrite(name, strlen(name) + 1, 1, file);
    fwrite(CODE, sizeof CODE, 1, file);
  }
  fflush(file);
}

static void backdate(FILE *file) {
  uint64_t then = now(CLOCK_REALTIME) - 30000000;
  struct timespec time = {then / 1000000000, then % 1000000000};
  CHECK(futimens(fileno(file), (struct timespec[]){time, time}) == 0);
}

int main(int argc, char **argv) {
  CHECK(argc == 4 || argc == 5);
  const char *how = argc == 5 ? argv[4] : "";
  int is_silent = is(how, "unmapped") || is(how, "replaced") || is(how, "exec") || is(how, "again");
  int is_remapped = is(how, "remapped") || is(how, "lagging");
  FILE *file = begin(argv[1]);
  int everything = PROT_READ | PROT_WRITE | PROT_EXEC;
  // The same call that will unmap the code first unmaps mere data.
  CHECK(munmap((void *)0x70000000, PAGE) == 0);
  void *code = mmap((void *)0x70000000, PAGE, everything, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  void *written = code;
  if (is(how, "twice")) {
    int memory = memfd_create("code", 0);
    CHECK(ftruncate(memory, PAGE) == 0);
    CHECK(mmap(code, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, memory, 0) == code);
    written = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  }
  for (int turn = is(how, "again"); turn < atoi(argv[2]); turn++) {
    if (turn > 0 && is(how, "exec"))
      execl(argv[0], argv[0], "none", argv[2], argv[3], "again", NULL);
    if (turn > 0 && (is(how, "unmapped") || is_remapped))
      CHECK(munmap(code, PAGE) == 0);
    if (turn > 0 && (is_silent || is_remapped) && !is(how, "again"))
      CHECK(mmap(code, PAGE, everything, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == code);
    memcpy(written, CODE, sizeof CODE);
    __builtin___clear_cache(code, (char *)code + sizeof CODE);
    if (turn == 0 || !is_silent)
      describe(file, argv[1], code, turn % 2 ? "made_green" : "made_red");
    if (turn > 0 && is(how, "lagging"))
      backdate(file);
    FOR_CPU_US(atol(argv[3]) * 1000 * SLOWDOWN)
    (turn % 2 ? call_green : call_red)((entry_fn *)code, 500000);
  }
}
