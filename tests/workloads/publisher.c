// publisher PROTOCOL MS [LIBRARY]: publishes span K + 1, and the label step=K, exactly while it is in
// step_K. It is written from each protocol's layout. With a library, which is built from this same
// file, it loads that and has it do the work. With the protocol "flood", every span is a new one.
#include "workload.h"
#include <dlfcn.h>
#include <endian.h>
#include <stdint.h>
#include <sys/mman.h>

struct otel_record {
  uint64_t trace[2], span;
  uint8_t valid, flags;
  uint16_t size;
  uint8_t attributes[6];
};

struct __attribute__((packed)) elastic_record {
  uint16_t version;
  uint8_t valid, has_trace, flags;
  uint64_t trace[2], span, root;
};

struct parca_label { size_t key_bytes; const char *key; size_t value_bytes; const char *value; };
struct parca_set { struct parca_label *labels; size_t count, capacity; };

#ifndef HOST
__thread struct otel_record *volatile otel_thread_ctx_v1;
__thread struct elastic_record *volatile elastic_apm_profiling_correlation_tls_v1;
__thread struct parca_set *volatile custom_labels_current_set;
const uint32_t custom_labels_abi_version = 1;
const void *elastic_apm_profiling_correlation_process_storage_v1;
#ifdef BALLAST
// Leaves the dynamic linker no room for this library's variables beside the program's.
__thread char ballast[1 << 16];
#endif

static KEEP void step_0(long us) { SPIN(us); }
static KEEP void step_1(long us) { SPIN(us); }
static KEEP void step_2(long us) { SPIN(us); }

// The resource has service.name=checkout, and the threads' first key is "step".
static void publish_process(void) {
  static const char payload[] =
      "\x0a\x1c\x0a\x1a\x0a\x0c" "service.name" "\x12\x0a\x0a\x08" "checkout"
      "\x12\x2b\x0a\x1d" "threadlocal.attribute_key_map" "\x12\x0a\x2a\x08\x0a\x06\x0a\x04" "step";
  int file = memfd_create("OTEL_CTX", 0);
  CHECK(ftruncate(file, PAGE) == 0);
  struct { char signature[8]; uint32_t version, size; uint64_t time; const char *payload; } *header =
      mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
  memcpy(header->signature, "OTEL_CTX", 8);
  header->version = 2, header->size = sizeof payload - 1, header->payload = payload;
  header->time = 1;
}

void publish(const char *protocol, long us) {
  void (*steps[])(long) = {step_0, step_1, step_2};
  struct otel_record otel;
  struct elastic_record elastic;
  char digit;
  struct parca_label labels[] = {{4, NULL, 1, "x"}, {4, "step", 1, &digit}, {4, "step", 1, "x"}};
  struct parca_set set = {labels, 3, 3};
  int floods = is(protocol, "flood"), is_otel = floods || is(protocol, "otel");
  if (is_otel)
    publish_process();
  if (is(protocol, "elastic"))
    elastic_apm_profiling_correlation_process_storage_v1 = "\x01\x00\x08\x00\x00\x00" "checkout";
  uint64_t turn = 0;
  FOR_CPU_US(us) {
    uint64_t step = turn++ % 3, span = htobe64(floods ? turn : step + 1), trace = htobe64(0xabc);
    digit = '0' + step;
    otel = (struct otel_record){{0, trace}, span, 1, 1, 6, {0, 1, 'x', 0, 1, digit}};
    elastic = (struct elastic_record){1, 1, 1, 1, {0, trace}, span, 0};
    __asm__ volatile("" ::: "memory");
    otel_thread_ctx_v1 = is_otel ? &otel : NULL;
    elastic_apm_profiling_correlation_tls_v1 = is(protocol, "elastic") ? &elastic : NULL;
    custom_labels_current_set = is(protocol, "parca") ? &set : NULL;
    steps[step](floods ? 1 : 2000);
    otel_thread_ctx_v1 = NULL, elastic_apm_profiling_correlation_tls_v1 = NULL;
    custom_labels_current_set = NULL;
    __asm__ volatile("" ::: "memory");
  }
}
#endif

int main(int argc, char **argv) {
  CHECK(argc >= 3);
  void *library = dlopen(argc > 3 ? argv[3] : NULL, RTLD_NOW);
  void (*run)(const char *, long) = dlsym(library, "publish");
  CHECK(run);
  run(argv[1], atol(argv[2]) * 1000);
}
