apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: afterpull
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: afterpull }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: afterpull
spec:
  maxUnavailable: 1
  # While Redis is away no pod is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: afterpull
