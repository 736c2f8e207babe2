# KEDA asks the brokers for the group's lag, so it is known even while no worker is well.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: headrace-worker
spec:
  scaleTargetRef:
    name: headrace-worker
  minReplicaCount: 2
  maxReplicaCount: 6 # The topic's partitions: more workers would be idle.
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          # Lag is near zero whenever there are enough workers, and each change is a rebalance.
          stabilizationWindowSeconds: 900
          policies:
            - { type: Pods, value: 1, periodSeconds: 600 }
  triggers:
    - type: kafka
      metadata:
        bootstrapServersFromEnv: HEADRACE_KAFKA_BOOTSTRAP
        topicFromEnv: HEADRACE_KAFKA_TOPIC
        consumerGroupFromEnv: HEADRACE_KAFKA_GROUP
        offsetResetPolicy: earliest
        lagThreshold: "20000" # Records for each worker.
