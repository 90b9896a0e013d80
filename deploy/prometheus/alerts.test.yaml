# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: only Cairn's own targets are down or restarting
    interval: 1m
    input_series:
      - {series: 'up{job="any", instance="a"}', values: 1x5 0x20}
      - {series: 'cairn_build_info{job="any", instance="a"}', values: 1x5 stale}
      - {series: 'up{job="other", instance="a"}', values: 0x25}
      - {series: 'cairn_build_info{job="any", instance="b"}', values: 1x25}
      - {series: 'process_start_time_seconds{job="any", instance="b"}', values: 1x5 2x5 3x5 4x7}
      - {series: 'process_start_time_seconds{job="other", instance="b"}', values: 1+1x25}
    alert_rule_test:
      - {eval_time: 14m, alertname: CairnDown}
      - eval_time: 25m
        alertname: CairnDown
        exp_alerts:
          - exp_labels: {severity: warning, job: any, instance: a}
            exp_annotations:
              summary: Cairn on a does not answer.
              description: Read its log, and run `cairn check` on the node.
      - {eval_time: 14m, alertname: CairnRestarting}
      - eval_time: 25m
        alertname: CairnRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: any, instance: b}
            exp_annotations:
              summary: Cairn on b has restarted 3 times in 30 minutes.
              description: Read the log of its last run. If it ran out of memory, raise its limit or lower symbols.worker_memory.

  - name: a quiet node is sampling, and a silent one is not
    interval: 1m
    input_series:
      - {series: 'cairn_samples_taken_total{instance="a"}', values: 7x60}
      - {series: 'cairn_samples_taken_total{instance="b"}', values: 0+1x60}
    alert_rule_test:
      - eval_time: 60m
        alertname: CairnNotSampling
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Cairn on a takes no samples.
              description: Check that it runs in the host's PID namespace, and that its rules do not drop every process.

  - name: drops count for each destination, and truncations over all reasons
    interval: 1m
    input_series:
      - {series: 'cairn_samples_taken_total{instance="a"}', values: 0+1000x70}
      - {series: 'cairn_samples_dropped_total{instance="a", destination="x", reason="rejected"}', values: 0+50x70}
      - {series: 'cairn_samples_dropped_total{instance="a", destination="x", reason="relabel"}', values: 0+90x70}
      - {series: 'cairn_samples_dropped_total{instance="a", destination="y", reason="backlog"}', values: 0+5x70}
      - {series: 'cairn_truncated_samples_total{instance="a", reason="one"}', values: 0+150x70}
      - {series: 'cairn_truncated_samples_total{instance="a", reason="two"}', values: 0+150x70}
      - {series: 'cairn_samples_taken_total{instance="b"}', values: 0+1000x70}
      - {series: 'cairn_truncated_samples_total{instance="b", reason="one"}', values: 0+150x70}
    alert_rule_test:
      - eval_time: 70m
        alertname: CairnDroppingSamples
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, destination: x, reason: rejected}
            exp_annotations:
              summary: Cairn on a loses 5% of the samples for x.
              description: The reason is rejected.
      - eval_time: 70m
        alertname: CairnStacksTruncated
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: Cairn on a cuts 30% of its stacks short.
              description: cairn_truncated_samples_total gives the reasons.

  - name: a server that is away fails, and one that throttles now and then does not
    interval: 1m
    input_series:
      - {series: 'cairn_export_requests_total{instance="a", destination="x", outcome="accepted"}', values: 9x20}
      - {series: 'cairn_export_requests_total{instance="a", destination="x", outcome="timeout"}', values: 0+2x20}
      - {series: 'cairn_export_requests_total{instance="a", destination="x", outcome="rejected"}', values: 0x20}
      - {series: 'cairn_export_requests_total{instance="a", destination="y", outcome="accepted"}', values: 0+9x20}
      - {series: 'cairn_export_requests_total{instance="a", destination="y", outcome="throttled"}', values: 0+2x20}
      - {series: 'cairn_export_queue_bytes{instance="a", destination="x"}', values: 0+5x20}
      - {series: 'cairn_export_queue_limit_bytes{instance="a", destination="x"}', values: 100x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: CairnDeliveryFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, destination: x, outcome: timeout}
            exp_annotations:
              summary: x accepts no profiles from Cairn on a.
              description: Requests end in timeout.
      - {eval_time: 15m, alertname: CairnQueueFilling}
      - eval_time: 18m
        alertname: CairnQueueFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, destination: x}
            exp_annotations:
              summary: The queue for x on a is 90% full.
              description: A full queue drops its oldest profiles. Fix the destination, or raise queue_size.

  - name: lasting trouble fires, and one burst does not
    interval: 1m
    input_series:
      - {series: 'cairn_tracking_losses_total{instance="a", source="change_ring"}', values: 0+1x40}
      - {series: 'cairn_tracking_losses_total{instance="a", source="cpu_hotplug"}', values: 0+1x40}
      - {series: 'cairn_tracking_losses_total{instance="b", source="change_ring"}', values: 0x34 500x5}
      - {series: 'cairn_workers_stuck{instance="a"}', values: 1x40}
      - {series: 'cairn_workers_stuck{instance="b"}', values: 0x34 1x5}
    alert_rule_test:
      - eval_time: 40m
        alertname: CairnLosingTrack
        exp_alerts:
          - exp_labels: {severity: info, instance: a, source: change_ring}
            exp_annotations:
              summary: Cairn on a keeps missing changes to address spaces, so some frames are unknown.
              description: The source is change_ring. If that is a ring, raise its limit.
      - eval_time: 40m
        alertname: CairnWorkersStuck
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: Cairn on a waits for a hung file system.
              description: Programs on that file system have no function names until it answers.

  - name: a bad file and a lost API server fire, and a node outside Kubernetes does not
    interval: 1m
    input_series:
      - {series: 'cairn_config_last_reload_successful{instance="a"}', values: 0x20}
      - {series: 'cairn_config_last_reload_successful{instance="b"}', values: 0x15 1x4}
      - {series: 'cairn_kubernetes_connected{instance="a"}', values: 0x20}
      - {series: 'cairn_kubernetes_failures_total{instance="a"}', values: 0+2x20}
      - {series: 'cairn_kubernetes_connected{instance="b"}', values: 0x20}
      - {series: 'cairn_kubernetes_failures_total{instance="b"}', values: 0x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: CairnConfigurationRejected
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Cairn on a runs on an earlier configuration, and would not start with the present one.
              description: Its log names the bad key.
      - eval_time: 20m
        alertname: CairnNotWatchingPods
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Cairn on a labels new pods by container ID alone.
              description: Check that it can reach the API server, and may list and watch pods.

  - name: detail that stays shed fires, and detail that came back does not
    interval: 1m
    input_series:
      - {series: 'cairn_memory_shedding{instance="a", detail="lines"}', values: 1x20}
      - {series: 'cairn_memory_shedding{instance="a", detail="caches"}', values: 1x10 0x9}
    alert_rule_test:
      - eval_time: 20m
        alertname: CairnSheddingDetail
        exp_alerts:
          - exp_labels: {severity: info, instance: a, detail: lines}
            exp_annotations:
              summary: Cairn on a is at its memory budget, and sheds lines.
              description: Raise memory_budget, and the memory limit with it.
