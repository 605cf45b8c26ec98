apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fleet-vision
spec:
  scaleTargetRef:
    name: fleet-vision
  minReplicaCount: 0
  maxReplicaCount: 50
  pollingInterval: 5
  # The profile's own cool-down has passed before `desired_workers` falls, so KEDA and the HPA need add little.
  cooldownPeriod: 10
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 0
  triggers:
    - type: metrics-api
      metadata:
        # KEDA connects from its own namespace, so give the full name. The path ends with the profile.
        url: http://fleet-coordinator.default.svc.cluster.local:8765/api/metrics/vision
        valueLocation: desired_workers
        targetValue: "1"
        authMode: bearer
      authenticationRef:
        name: fleet-metrics
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: fleet-metrics
spec:
  secretTargetRef:
    - parameter: token
      name: fleet-metrics
      key: metrics-token
