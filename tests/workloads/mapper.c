// mapper STEP...: changes its address space in known ways.
//
//   pieces        keeps 64 MiB, and maps and returns 256 MiB
//   random SEED   thousands of calls, and reports by how much /proc/self/maps has grown
//   tour FILE     each kind of call once, on that file and on anonymous memory
//   threads N     four threads map and return N pages each, and keep 100
//   loop N        maps and returns a page N times
//   pause
#include "workload.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#define MIB (1L << 20)
#define RW (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static KEEP char *map(void *at, long bytes, int protection, int flags, int file, long offset) {
  char *start = mmap(at, bytes, protection, flags, file, offset);
  CHECK(start != MAP_FAILED);
  return start;
}

static KEEP void keep(void) {
  for (int piece = 0; piece < 64; piece++)
    map(NULL, MIB, RW, ANONYMOUS, -1, 0);
}

static KEEP void churn(void) {
  for (int piece = 0; piece < 64; piece++) {
    char *start = map(NULL, 4 * MIB, RW, ANONYMOUS, -1, 0);
    CHECK(munmap(start + MIB, MIB) == 0);
    CHECK(munmap(start, 4 * MIB) == 0);
  }
}

// Allocates nothing.
static long mapped_bytes(void) {
  static char text[4 * MIB];
  long length = 0, total = 0;
  int file = open("/proc/self/maps", O_RDONLY);
  for (long got; (got = read(file, text + length, sizeof text - 1 - length)) > 0;)
    length += got;
  close(file);
  text[length] = 0;
  for (char *line = text; *line; line = strchr(line, '\n') + 1) {
    unsigned long start = strtoul(line, &line, 16);
    total += strtoul(line + 1, &line, 16) - start;
  }
  return total;
}

// Some of the calls fail, and some unmap what is not there.
static KEEP void shuffle(void) {
  enum { PAGES = 4000 };
  char *area = map(NULL, (PAGES + 64) * PAGE, PROT_NONE, ANONYMOUS, -1, 0);
  int self = open("/proc/self/exe", O_RDONLY);
  long heap = 0;
  for (int call = 0; call < 3000; call++) {
    char *at = area + random() % PAGES * PAGE, *to = area + random() % PAGES * PAGE;
    long bytes = 1 + random() % (40 * PAGE), new_bytes = 1 + random() % (40 * PAGE);
    switch (random() % 8) {
    case 0:
      map(at, bytes, RW, ANONYMOUS | MAP_FIXED, -1, 0);
      break;
    case 1:
      map(at, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, self, 0);
      break;
    case 2:
      map(NULL, bytes, RW, ANONYMOUS, -1, 0);
      break;
    case 3:
      munmap(at + (random() % 9 == 0), bytes);
      break;
    case 4:
      mremap(at, bytes, bytes + new_bytes, random() % 2 * MREMAP_MAYMOVE);
      break;
    case 5:
      map(at, bytes + new_bytes, RW, ANONYMOUS | MAP_FIXED, -1, 0);
      mremap(at, bytes + new_bytes, bytes, 0);
      break;
    case 6:
      map(at, bytes, RW, ANONYMOUS | MAP_FIXED, -1, 0);
      mremap(at, bytes, new_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to);
      break;
    default:
      bytes = bytes <= heap && random() % 3 == 0 ? -bytes : bytes;
      CHECK(sbrk(bytes) != (void *)-1);
      heap += bytes;
    }
  }
}

static KEEP void tour(const char *path) {
  int file = open(path, O_RDWR);
  char *data = map(NULL, 3 * PAGE, RW, MAP_SHARED, file, PAGE);
  char *code = map(NULL, 2 * PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
  char *plain = map(NULL, 5 * PAGE, RW, ANONYMOUS, -1, 0);
  CHECK(close(file) == 0);
  CHECK(mprotect(data + PAGE, PAGE, PROT_READ) == 0);
  CHECK(munmap(data + 2 * PAGE, PAGE) == 0);
  CHECK(munmap(code + PAGE, PAGE) == 0);
  CHECK(munmap(code + 1, PAGE) == -1);
  CHECK(mremap(plain, 5 * PAGE, 700 * PAGE, MREMAP_MAYMOVE) != MAP_FAILED);
}

static KEEP void loop(long pages) {
  for (long page = 0; page < pages; page++)
    CHECK(munmap(map(NULL, PAGE, RW, ANONYMOUS, -1, 0), PAGE) == 0);
}

static pthread_barrier_t start;

static KEEP void *compete(void *pages) {
  pthread_barrier_wait(&start);
  loop((long)pages);
  for (int page = 0; page < 100; page++)
    map(NULL, PAGE, RW, ANONYMOUS, -1, 0);
  return NULL;
}

int main(int, char **word) {
  while (*++word) {
    if (is(*word, "pieces")) {
      keep();
      churn();
    } else if (is(*word, "random")) {
      srandom(atoi(*++word));
      long before = mapped_bytes();
      shuffle();
      report("growth", mapped_bytes() - before);
    } else if (is(*word, "tour")) {
      tour(*++word);
    } else if (is(*word, "loop")) {
      loop(atol(*++word));
    } else if (is(*word, "threads")) {
      pthread_t threads[4];
      long pages = atol(*++word);
      pthread_barrier_init(&start, NULL, 5);
      for (int n = 0; n < 4; n++)
        CHECK(pthread_create(&threads[n], NULL, compete, (void *)pages) == 0);
      pthread_barrier_wait(&start);
      for (int n = 0; n < 4; n++)
        pthread_join(threads[n], NULL);
    } else {
      CHECK(is(*word, "pause"));
      pause_for_test();
    }
  }
}
