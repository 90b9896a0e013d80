global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: cairn
    static_configs:
      - targets: ["cairn:7420"]
