apiVersion: 1
providers:
  - name: Headrace
    folder: Headrace
    type: file
    options:
      path: /var/lib/grafana/dashboards
