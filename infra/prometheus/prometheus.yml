global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files:
  - rules.yml

# A service's name has one A record for each of its containers.
scrape_configs:
  - job_name: headrace-worker
    dns_sd_configs:
      - { names: [worker], type: A, port: 9464, refresh_interval: 15s }
  - job_name: headrace-api
    dns_sd_configs:
      - { names: [api], type: A, port: 9464, refresh_interval: 15s }
