# Cairn profiling this machine, with Pyroscope, Prometheus and Grafana. For trying it out: nothing
# asks for a password, so every port is published on loopback alone.
name: cairn

services:
  cairn:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    environment:
      CAIRN_LISTEN: ":7420"
      CAIRN_PYROSCOPE_URL: http://pyroscope:4040
    pid: host
    cgroup: host
    read_only: true
    cap_drop: [ALL]
    cap_add:
      - BPF
      - PERFMON
      - SYS_PTRACE
      - CHECKPOINT_RESTORE
      - DAC_READ_SEARCH
      - SYSLOG
      - KILL
      - SETUID
      - SETGID
      - SYS_ADMIN
    security_opt:
      - apparmor=unconfined
      - label=disable
      - no-new-privileges=true
    volumes:
      - /sys/kernel/tracing:/sys/kernel/tracing:ro
    stop_grace_period: 30s
    ports: ["127.0.0.1:7420:7420"]
    depends_on: [pyroscope]

  pyroscope:
    image: grafana/pyroscope:2.2.1
    ports: ["127.0.0.1:4040:4040"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cairn.json
    volumes:
      - ./datasources.yaml:/etc/grafana/provisioning/datasources/cairn.yaml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/cairn.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus, pyroscope]
