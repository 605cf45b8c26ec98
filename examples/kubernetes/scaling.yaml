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
  # The profile's own cool-down has passed before the list shrinks, so KEDA and the HPA need add little.
  cooldownPeriod: 10
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 0
  triggers:
    - type: redis
      metadata:
        # KEDA connects from its own namespace, so give the full name.
        address: redis.default.svc.cluster.local:6379
        databaseIndex: "0"
        # {NAMESPACE}:scale:PROFILE, with the braces. It is `desired_workers` long.
        listName: "{fleet}:scale:vision"
        listLength: "1"
      authenticationRef:
        name: fleet-redis
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: fleet-redis
spec:
  secretTargetRef:
    - parameter: password
      name: fleet
      key: redis-password
