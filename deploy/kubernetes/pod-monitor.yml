# Each pod is scraped on its own. Through the Service, one series would mix the counters of several replicas.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: agentfuel
spec:
  selector:
    matchLabels: {agentfuel/scrape: "true"}
  podMetricsEndpoints:
    - {port: agentfuel, interval: 15s}
