apiVersion: batch/v1
kind: CronJob
metadata:
  name: headrace-refit
spec:
  schedule: 0 3 * * *
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 72000 # One that hangs must not forbid tomorrow's.
      template:
        metadata:
          labels: { app: headrace-refit }
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: refit
              image: headrace
              args: [refit]
              envFrom:
                - configMapRef: { name: headrace-settings }
                - secretRef: { name: headrace-servers }
              resources:
                requests: { cpu: "2", memory: 4Gi }
                limits: { cpu: "4", memory: 4Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: tmp, mountPath: /tmp }
          volumes:
            - { name: tmp, emptyDir: {} }
