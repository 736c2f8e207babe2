# Workers, the API and the nightly refit, beside a Kafka and a Redis that you already run.
# docs/operate/deployment.md shows how to make the two secrets that they need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: headrace
resources:
  - worker.yaml
  - api.yaml
  - refit.yaml
  - scaling.yaml # Needs KEDA.
images:
  - name: headrace
    newName: registry.example.com/headrace
    newTag: 0.3.0
configMapGenerator:
  - name: headrace-settings
    literals:
      # In full, since KEDA asks from a namespace of its own.
      - HEADRACE_KAFKA_BOOTSTRAP=kafka.kafka.svc.cluster.local:9092
      - HEADRACE_KAFKA_TOPIC=events
      - HEADRACE_KAFKA_GROUP=headrace
      - HEADRACE_METRICS_HOST=0.0.0.0
      - HEADRACE_METRICS_PORT=9464
