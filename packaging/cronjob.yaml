# Not run by this project's tests. It runs every enabled policy of a PostgreSQL catalog, each night.
# The secret has ROWSWEEP_CATALOG, and the variables that the policy file refers to.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: rowsweep
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # Status 3 means that rows were left, which another try would not change.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: { operator: In, values: [2, 3] }
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: rowsweep
              image: rowsweep # as built from the Containerfile
              args: ["run", "--yes"]
              envFrom:
                - secretRef: { name: rowsweep }
              resources:
                requests: { cpu: "1", memory: 512Mi }
                limits: { memory: 2Gi }
              securityContext:
                runAsNonRoot: true
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
                seccompProfile: { type: RuntimeDefault }
              volumeMounts:
                - { name: scratch, mountPath: /tmp }
          volumes:
            - { name: scratch, emptyDir: {} }
