// hang FOLDER: mounts a FUSE file system there that takes requests and answers none. Once a request
// is taken, not even SIGKILL ends the wait for it.
#include "workload.h"
#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/mount.h>

int main(int argc, char **argv) {
  static uint64_t request[FUSE_MIN_READ_BUFFER];
  char options[128];
  int device = open("/dev/fuse", O_RDWR);
  snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
  CHECK(argc == 2 && mount("hung", argv[1], "fuse", 0, options) == 0);

  CHECK(read(device, request, sizeof request) > 0);
  struct {
    struct fuse_out_header header;
    struct fuse_init_out body;
  } greeting = {{sizeof greeting, 0, ((struct fuse_in_header *)request)->unique}, {.major = 7, .minor = 31}};
  CHECK(write(device, &greeting, sizeof greeting) == sizeof greeting);
  for (;;) {
    puts("paused");
    fflush(stdout);
    CHECK(read(device, request, sizeof request) > 0);
  }
}
