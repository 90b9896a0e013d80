# docs/metrics.md explains each metric and each reason.
groups:
  - name: cairn
    rules:
      - alert: CairnDown
        # Any target that was Cairn within a day, whatever its job is called.
        expr: up == 0 and on (job, instance) last_over_time(cairn_build_info[1d])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Cairn on {{ $labels.instance }} does not answer.
          description: Read its log, and run `cairn check` on the node.

      - alert: CairnRestarting
        expr: changes(process_start_time_seconds[30m]) >= 3 and on (job, instance) cairn_build_info
        labels: {severity: warning}
        annotations:
          summary: Cairn on {{ $labels.instance }} has restarted {{ $value }} times in 30 minutes.
          description: Read the log of its last run. If it ran out of memory, raise its limit or lower symbols.worker_memory.

      - alert: CairnNotSampling
        expr: increase(cairn_samples_taken_total[30m]) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Cairn on {{ $labels.instance }} takes no samples.
          description: Check that it runs in the host's PID namespace, and that its rules do not drop every process.

      - alert: CairnDroppingSamples
        expr: |
          rate(cairn_samples_dropped_total{reason!~"relabel|not_configured"}[10m])
            / on (job, instance) group_left rate(cairn_samples_taken_total[10m]) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Cairn on {{ $labels.instance }} loses {{ $value | humanizePercentage }} of the samples for {{ $labels.destination }}.
          description: The reason is {{ $labels.reason }}.

      - alert: CairnDeliveryFailing
        expr: |
          rate(cairn_export_requests_total{outcome!="accepted"}[5m]) > 0
            unless on (job, instance, destination) rate(cairn_export_requests_total{outcome="accepted"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} accepts no profiles from Cairn on {{ $labels.instance }}."
          description: Requests end in {{ $labels.outcome }}.

      - alert: CairnQueueFilling
        expr: cairn_export_queue_bytes / cairn_export_queue_limit_bytes > 0.75
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The queue for {{ $labels.destination }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full.
          description: A full queue drops its oldest profiles. Fix the destination, or raise queue_size.

      - alert: CairnConfigurationRejected
        expr: cairn_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Cairn on {{ $labels.instance }} runs on an earlier configuration, and would not start with the present one.
          description: Its log names the bad key.

      - alert: CairnNotWatchingPods
        expr: cairn_kubernetes_connected == 0 and increase(cairn_kubernetes_failures_total[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Cairn on {{ $labels.instance }} labels new pods by container ID alone.
          description: Check that it can reach the API server, and may list and watch pods.

      - alert: CairnLosingTrack
        expr: increase(cairn_tracking_losses_total{source!="cpu_hotplug"}[10m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Cairn on {{ $labels.instance }} keeps missing changes to address spaces, so some frames are unknown.
          description: The source is {{ $labels.source }}. If that is a ring, raise its limit.

      - alert: CairnStacksTruncated
        expr: |
          sum without (reason) (rate(cairn_truncated_samples_total[30m]))
            / rate(cairn_samples_taken_total[30m]) > 0.2
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Cairn on {{ $labels.instance }} cuts {{ $value | humanizePercentage }} of its stacks short.
          description: cairn_truncated_samples_total gives the reasons.

      - alert: CairnSheddingDetail
        expr: cairn_memory_shedding > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Cairn on {{ $labels.instance }} is at its memory budget, and sheds {{ $labels.detail }}.
          description: Raise memory_budget, and the memory limit with it.

      - alert: CairnWorkersStuck
        expr: cairn_workers_stuck > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Cairn on {{ $labels.instance }} waits for a hung file system.
          description: Programs on that file system have no function names until it answers.
