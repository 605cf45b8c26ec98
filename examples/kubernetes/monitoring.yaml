# For the Prometheus Operator. Add the labels that your Prometheus selects monitors by.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fleet-coordinator
spec:
  selector:
    matchLabels:
      app: fleet-coordinator
  podMetricsEndpoints:
    - port: http
      path: /metrics
      authorization:
        credentials:
          name: fleet-metrics
          key: metrics-token
