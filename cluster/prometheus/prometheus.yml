# For a Prometheus on the head's machine. Put the cluster's token in a file `token` beside this one.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ray
    authorization:
      type: Bearer
      credentials_file: token
    http_sd_configs:
      - url: http://127.0.0.1:8265/api/prometheus/sd
        refresh_interval: 10s
        authorization:
          type: Bearer
          credentials_file: token
