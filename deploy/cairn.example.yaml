# Cairn's configuration, with every key at its default for `cairn run`. All keys are optional.
# Flags override CAIRN_* variables, which override this file. See docs/configuration.md.

listen: 127.0.0.1:7420          # ":7420" listens on every interface
metrics_listen: null            # a second address, with only /metrics, /healthz and /readyz
token_file: null                # holds a token that the page and /debug routes then require
interval: 15s                   # the time that each exported profile covers
frequency: 19                   # samples a second on each CPU
events: [cpu]                   # also off-cpu, heap, crash, oom and more: see docs/events.md
#  - name: page-faults
#    period: 100                # or `frequency`
#  - name: syscalls:sys_enter_write
#    filter: fd == 2            # only the hits of a tracepoint whose fields pass
cgroup: null                    # profile only this cgroup v2 directory and those below it
memory_budget: null             # 256MiB and 1MiB for each CPU, within the cgroup's limit
max_overhead: null              # 25%: a process loses its probes above this share of its CPU time
hooks: auto                     # where mapping calls are watched: mmap_lock or syscalls
allow_unsafe_kernel: false      # run on a kernel that can freeze when BPF reads user memory
shutdown_timeout: 5s            # for symbolizing the last samples, and again for delivering them

context:                        # what samples have beside their stacks: see docs/context.md
  timeline: true                # the page tells seconds apart in the last five minutes
  threads: false                # the thread's name, with numbered pools merged
  traces: false                 # spans and services' names, from tracers that publish them
  push_trace_ids: false         # only for Pyroscope 2.1 and later
  labels: []                    # the keys of applications' own labels to keep
  max_values: 100               # thread names, and values of each key, for one service

log:
  level: info                   # error, warn, info, debug or trace
  format: text                  # or json

http:
  max_profile_duration: 5m      # the largest `seconds` of /debug/pprof/profile
  max_concurrent_profiles: 8
  max_connections: 128
  client_timeout: 10s           # to send a request, and again to read the answer

# At a limit, Cairn loses some detail and counts the loss in its metrics. The memory budget sets
# the limits that are null: see docs/memory.md.
limits:
  stacks: null                  # distinct stacks that the kernel counts between two collections
  processes: null               # processes that the kernel keeps track of
  tracking_ring: null           # each CPU's records of mmap, exec, fork and exit
  change_ring: null             # records of munmap and mremap
  stack_ring: null              # the frames of new stacks
  cold_ring: null               # cold samples, which the agent has to finish unwinding
  cold_budget: 32MiB            # the bytes that cold samples may send in a second
  jit_names: null               # the names of JIT code
  unwind_rows: null             # unwind rules in the kernel
  waits: null                   # off-cpu: sampled waits under way at once
  event_ring: null              # off-cpu, mmap and heap: the records of waits, mapping calls and blocks
  context_ring: null            # the records of threads, times, spans and labels
  mappings: null                # mmap: mappings whose stacks are remembered
  blocks: null                  # heap: sampled blocks in use at once
  probed_processes: null        # heap, uprobe and usdt: processes that have probes at once
  profile_memory: null          # one profile while it is being merged
  history_memory: null          # the samples that the page shows
  services: 100                 # services in each per-service metric, besides "other"

symbols:
  lines: true                   # source files, lines and inlined calls, from DWARF
  open_files: 4096              # executables and libraries held open
  cache_size: null              # names kept in memory
  worker_memory: null           # for each process that parses files
  worker_deadline: 10s          # for one request to such a process
  debuginfod:
    urls: []                    # servers to ask for missing debug information
    cache_dir: /var/cache/cairn/debuginfod
    cache_size: 1GiB

runtimes:
  python: true                  # walk CPython's own frames
  dotnet: true                  # read the frames of .NET, with no flag
  erlang: true                  # read the frames of Erlang and Elixir
  java: true                    # read HotSpot's frames, with no flag
  node: true                    # read V8's frames, with no flag
  perl: true                    # walk Perl's own frames
  php: true                     # walk PHP's own frames
  ruby: true                    # walk Ruby's own frames
  jit: true                     # read perf maps and jitdumps
  java_attach: false            # ask running JVMs to write their perf maps

cgroup_root: /sys/fs/cgroup     # where the host's cgroups are mounted

kubernetes:
  enabled: auto                 # true, false, or auto: when Cairn runs in a pod
  node: null                    # this node's name; also CAIRN_NODE_NAME
  metadata_wait: 10s            # how long a new container's samples wait for its pod

labels: {}                      # added to every profile, such as {cluster: eu-1}

# Prometheus's rules, over the labels in docs/labels.md.
relabel_configs: []
# relabel_configs:
#   - action: replace
#     source_labels: [__meta_kubernetes_pod_label_app]
#     separator: ";"
#     regex: (.*)
#     target_label: app
#     replacement: $1
#     modulus: 0                # for hashmod

output_dir: null                # write each interval's profiles here as pprof files
output_dir_size: 1GiB           # the oldest are deleted to stay under this

# OTLP receivers. An entry takes every key of an entry of `pyroscope`, and these two.
otlp: []
# otlp:
#   - url: http://localhost:4318
#     protocol: http/protobuf   # or grpc, usually on port 4317
#     compression: gzip         # or none

# Every server gets every profile. Only `url` is required; use one kind of credentials at most.
pyroscope: []
# pyroscope:
#   - url: http://localhost:4040
#     name: localhost:4040      # the `destination` label; by default, the URL's host and port
#     timeout: 10s              # for one request
#     min_backoff: 500ms
#     max_backoff: 30s
#     queue_size: null          # beyond this, the oldest profiles are dropped
#     headers: {}
#     # tenant: team-a
#     # basic_auth:
#     #   username: "123456"
#     #   password_file: /etc/cairn/password
#     #   password: in place of password_file
#     # bearer_token_file: /etc/cairn/token
#     # bearer_token: in place of bearer_token_file
#     # tls:
#     #   ca_file: /etc/cairn/ca.pem
#     #   cert_file: /etc/cairn/client.pem
#     #   key_file: /etc/cairn/client-key.pem
#     # proxy_url: http://localhost:3128
