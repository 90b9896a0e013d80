# In place of "cairn" in the objects' names and selectors. A DaemonSet's selector cannot change, so
# set it before the first install.
nameOverride: ""
# The whole name of each object.
fullnameOverride: ""
# For every object and pod.
commonLabels: {}

image:
  # No image is published. Load the one from `cargo xtask dist` on each node, or push it and name
  # your repository here.
  repository: cairn
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The server to push to. It takes every key of an entry of the agent's `pyroscope` list, such as
# `tenant` and `basic_auth`. Further servers go in `config.pyroscope`.
pyroscope:
  url: ""

# An OTLP receiver, likewise. For gRPC, add `protocol: grpc`. Further ones go in `config.otlp`.
otlp:
  url: ""

# The agent's configuration file: see docs/configuration.md. Running pods reload `labels`,
# `relabel_configs`, `pyroscope` and `otlp`. A change to any other key restarts them.
config:
  log:
    format: json

# An existing Secret, whose keys become files in /etc/cairn-secrets. Name them in `password_file`,
# `bearer_token_file`, `tls` or `config.token_file`.
secretName: ""

# Serve the page and the pprof routes on the pod's address, and not only to `kubectl port-forward`.
# They show the function names of every pod on the node: set `config.token_file` too.
exposeProfiles: false

ports:
  http: 7420
  # Serves /metrics, /healthz and /readyz alone.
  metrics: 7421

serviceAccount:
  create: true
  # If empty, the release's name, or "default" where no account is created.
  name: ""
  annotations: {}
# The ClusterRole to list and watch pods, and its binding.
rbac:
  create: true
# Adds SecurityContextConstraints that admit the pod, and lets the account use them.
openshift:
  enabled: false

capabilities:
  - BPF
  - PERFMON
  - SYS_PTRACE
  - CHECKPOINT_RESTORE
  - DAC_READ_SEARCH
  - SYSLOG
  # These three let the agent parse workloads' files as the user nobody.
  - KILL
  - SETUID
  - SETGID

# Adds SYS_ADMIN. Turn it off if every node has tracefs mounted at /sys/kernel/tracing and
# kernel.perf_event_paranoid at 2 or less. Debian's and Ubuntu's defaults are higher. Before Linux
# 6.10, the heap event and probes may need it too.
sysAdmin: true

seccompProfile:
  type: RuntimeDefault
# The runtimes' AppArmor and SELinux defaults forbid reading processes outside the container.
appArmorProfile:
  type: Unconfined
seLinuxOptions:
  type: spc_t

# There is no CPU limit, because a throttled agent falls behind the kernel's rings.
# The requests suit up to 16 CPUs: docs/performance.md works out a larger node. The memory limit
# leaves room above the default budget, because Kubernetes kills the whole container at it.
resources:
  requests:
    cpu: 20m
    memory: 96Mi
  limits:
    memory: 640Mi

# The size of /var/cache/cairn, the only folder that the agent can write to.
cacheSize: 2Gi

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
priorityClassName: ""
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 10%
# Keep this above twice `config.shutdown_timeout`.
terminationGracePeriodSeconds: 30

podLabels: {}
podAnnotations: {}
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []

# Either of these needs the Prometheus Operator. The ServiceMonitor comes with a headless Service.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
