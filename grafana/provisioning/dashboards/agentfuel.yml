apiVersion: 1
providers:
  - name: agentfuel
    folder: agentfuel
    type: file
    options:
      path: /etc/grafana/dashboards
