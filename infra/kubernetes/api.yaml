apiVersion: apps/v1
kind: Deployment
metadata:
  name: headrace-api
spec:
  replicas: 2
  selector:
    matchLabels: { app: headrace-api }
  template:
    metadata:
      labels: { app: headrace-api }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: headrace-api }
      containers:
        - name: api
          image: headrace
          args: [serve]
          envFrom:
            - configMapRef: { name: headrace-settings }
            - secretRef: { name: headrace-servers }
            - secretRef: { name: headrace-api-keys }
          env:
            - { name: HEADRACE_API_HOST, value: 0.0.0.0 }
            - name: HEADRACE_API_PROCESSES
              valueFrom:
                resourceFieldRef: { resource: limits.cpu }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: metrics, containerPort: 9464 }
          # Nothing answers until a process has loaded the model.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: { seconds: 5 } # Requests still arrive for a moment after a pod is told to stop.
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { cpu: "2", memory: 3Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: headrace-api
spec:
  selector: { app: headrace-api }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: headrace-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: headrace-api }
