apiVersion: apps/v1
kind: Deployment
metadata:
  name: headrace-worker
spec:
  # scaling.yaml sets the number of replicas.
  selector:
    matchLabels: { app: headrace-worker }
  template:
    metadata:
      labels: { app: headrace-worker }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: headrace
          args: [worker]
          envFrom:
            - configMapRef: { name: headrace-settings }
            - secretRef: { name: headrace-servers }
          ports:
            - { name: metrics, containerPort: 9464 }
          # It answers from the start, and fails only if the loop is stuck: not in an outage.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
