config:
  interval: 5s
  frequency: 29
  # Emulation makes everything slow.
  shutdown_timeout: 60s
  symbols:
    worker_deadline: 2m
  labels:
    cluster: first
  relabel_configs:
    - source_labels: [__meta_kubernetes_pod_label_profile]
      regex: "no"
      action: drop
resources:
  requests:
    cpu: "1"
terminationGracePeriodSeconds: 150
