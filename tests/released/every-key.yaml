# Every key that the release accepts, each with a value. It is only read: no server is contacted.
listen: 127.0.0.1:7420
metrics_listen: ":7421"
token_file: token
interval: 15s
frequency: 19
events: [cpu, off-cpu, mmap, {name: page-faults, period: 100}, {name: context-switches, frequency: 9}]
cgroup: /sys/fs/cgroup/system.slice
memory_budget: 512MiB
hooks: auto
allow_unsafe_kernel: false
shutdown_timeout: 5s
log: {level: info, format: text}
http: {max_profile_duration: 5m, max_concurrent_profiles: 8, max_connections: 128, client_timeout: 10s}
limits:
  stacks: 4096
  processes: 4096
  tracking_ring: 256KiB
  change_ring: 256KiB
  stack_ring: 1MiB
  cold_ring: 1MiB
  cold_budget: 32MiB
  jit_names: 1MiB
  unwind_rows: 4MiB
  waits: 1024
  event_ring: 256KiB
  mappings: 1024
  profile_memory: 16MiB
  history_memory: 16MiB
  services: 100
symbols:
  lines: true
  open_files: 4096
  cache_size: 16MiB
  worker_memory: 128MiB
  worker_deadline: 10s
  debuginfod: {urls: [], cache_dir: cache, cache_size: 1GiB}
runtimes: {python: true, jit: true, java_attach: false}
cgroup_root: /sys/fs/cgroup
kubernetes: {enabled: false, node: a, metadata_wait: 10s}
labels: {cluster: eu-1}
relabel_configs:
  - {action: replace, source_labels: [a, b], separator: ";", regex: (.*), target_label: c, replacement: $1}
  - {action: hashmod, source_labels: [a], modulus: 2, target_label: c}
  - {action: keep, source_labels: [a]}
  - {action: drop, source_labels: [a], regex: b}
  - {action: keepequal, source_labels: [a], target_label: b}
  - {action: dropequal, source_labels: [a], target_label: node}
  - {action: lowercase, source_labels: [a], target_label: b}
  - {action: uppercase, source_labels: [a], target_label: b}
  - {action: labelmap, regex: a(.*)}
  - {action: labeldrop, regex: a}
  - {action: labelkeep, regex: .*}
output_dir: profiles
output_dir_size: 1GiB
pyroscope:
  - url: https://a.invalid
    name: a
    timeout: 10s
    min_backoff: 500ms
    max_backoff: 30s
    queue_size: 1MiB
    headers: {x-team: a}
    tenant: team-a
    basic_auth: {username: a, password_file: password}
    tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client-key.pem}
    proxy_url: http://proxy.invalid
  - {url: "http://b.invalid", basic_auth: {username: a, password: b}}
  - {url: "http://c.invalid", bearer_token: a}
  - {url: "http://d.invalid", bearer_token_file: token}
