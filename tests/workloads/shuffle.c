// shuffle SEED ROUNDS FILE FILE anywhere|fixed: random mapping calls, partial and failing ones too.
//
// After each round the process reports its PID and pauses. Every third round is a new child's.
// With the seed `data` it changes anonymous memory alone. With `many` it maps ROUNDS pages, and with
// `again` it maps the same 2,000 pages in each round. With `crowd`, ROUNDS children map 800 pages
// each, and with `jits` they map and unmap 2,000 pages of anonymous code.
#include "workload.h"
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum { ARENA_PAGES = 192, CALLS_PER_ROUND = 60, CODE = PROT_READ | PROT_EXEC };

static char *const arena = (char *)0x200000000000;
static int files[2];
// Whether mremap may leave the new address to the kernel, or make a second view.
static int moves_anywhere;

static long below(long limit) { return random() % limit; }

static char *some_address(void) {
  return arena + below(ARENA_PAGES) * PAGE + (below(30) == 0);
}

static size_t some_length(void) {
  return below(30) == 0 ? 0 : (1 + below(12)) * PAGE - (below(4) == 0 ? 100 : 0);
}

static int some_protection(void) {
  static const int choices[] = {CODE, CODE, CODE, CODE | PROT_WRITE, PROT_READ, PROT_NONE};
  return choices[below(sizeof choices / sizeof *choices)];
}

// Returns whether the call succeeded.
static int some_call(void) {
  char *address = some_address();
  size_t length = some_length();
  int protection = some_protection();
  if (length == 0 && !moves_anywhere)
    length = PAGE;
  switch (below(10)) {
  case 0:
  case 1:
  case 2: {
    // A shared mapping of these files cannot become writable, which stops an mprotect halfway.
    int flags = below(4) == 0 ? MAP_SHARED : MAP_PRIVATE;
    flags |= below(5) == 0 ? MAP_FIXED_NOREPLACE : MAP_FIXED;
    int file = below(20) == 0 ? -1 : files[below(2)];
    return mmap(address, length, protection, flags, file, below(32) * PAGE) != MAP_FAILED;
  }
  case 3: {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    return mmap(address, length, protection, flags, -1, 0) != MAP_FAILED;
  }
  case 4:
    return munmap(address, length) == 0;
  case 5:
  case 6:
    return mprotect(address, length, protection) == 0;
  case 7: {
    int flags = below(2) && moves_anywhere ? MREMAP_MAYMOVE : 0;
    return mremap(address, length, some_length(), flags) != MAP_FAILED;
  }
  default: {
    size_t new_length = below(2) ? length : some_length();
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
    return mremap(address, length, new_length, flags, some_address()) != MAP_FAILED;
  }
  }
}

static void shuffle(int rounds) {
  int failed = 0;
  for (int round = 1; round <= rounds; round++) {
    if (round % 3 == 0 && fork() != 0) {
      int status;
      CHECK(wait(&status) > 0 && status == 0);
      return;
    }
    for (int call = 0; call < CALLS_PER_ROUND; call++)
      failed += !some_call();
    report("failed", failed);
    report("pid", getpid());
    pause_for_test();
  }
}

static void *change_data(void *rounds) {
  for (long round = 0; round < (long)rounds; round++) {
    char *data = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(data != MAP_FAILED && mprotect(data, PAGE, PROT_READ) == 0);
    data = mremap(data, PAGE, 4 * PAGE, MREMAP_MAYMOVE);
    CHECK(data != MAP_FAILED && munmap(data, 4 * PAGE) == 0);
  }
  return NULL;
}

// The threads compete for the address space's lock.
static void change_data_in_threads(long rounds) {
  pthread_t threads[4];
  for (int index = 0; index < 4; index++)
    CHECK(pthread_create(&threads[index], NULL, change_data, (void *)rounds) == 0);
  for (int index = 0; index < 4; index++)
    CHECK(pthread_join(threads[index], NULL) == 0);
}

static void map_many(long count, long rounds) {
  for (long call = 0; call < count * rounds; call++) {
    long page = call % count;
    char *address = arena + page * PAGE;
    CHECK(mmap(address, PAGE, CODE, MAP_PRIVATE | MAP_FIXED, files[page % 2], 0) == address);
  }
}

static void free_code(long count) {
  for (long page = 0; page < count; page++) {
    char *address = arena + 2 * page * PAGE;
    CHECK(mmap(address, PAGE, CODE, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1, 0) == address);
    CHECK(munmap(address, PAGE) == 0);
    if (page % 200 == 0)
      usleep(500);
  }
}

// One child after another, so that no ring overflows. Each then stays, stopped.
static void crowd(long children, int are_jits) {
  for (long child = 0; child < children; child++) {
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
      are_jits ? free_code(2000) : map_many(800, 1);
      raise(SIGSTOP);
      _exit(0);
    }
    CHECK(waitpid(pid, NULL, WUNTRACED) == pid);
    usleep(2000);
  }
}

int main(int argc, char **argv) {
  CHECK(argc == 6);
  moves_anywhere = is(argv[5], "anywhere");
  files[0] = open(argv[3], O_RDONLY);
  files[1] = open(argv[4], O_RDONLY);
  CHECK(files[0] >= 0 && files[1] >= 0);
  srandom(atoi(argv[1]));
  if (is(argv[1], "data")) {
    change_data((void *)atol(argv[2]));
    pause_for_test();
    change_data_in_threads(atol(argv[2]));
  } else if (is(argv[1], "many"))
    map_many(atol(argv[2]), 1);
  else if (is(argv[1], "again"))
    map_many(2000, atol(argv[2]));
  else if (is(argv[1], "crowd") || is(argv[1], "jits"))
    crowd(atol(argv[2]), is(argv[1], "jits"));
  else {
    shuffle(atoi(argv[2]));
    return 0;
  }
  pause_for_test();
}
