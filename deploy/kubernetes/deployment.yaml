# It needs a secret called afterpull: see docs/production.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: afterpull
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: afterpull
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: afterpull
    spec:
      automountServiceAccountToken: false
      # Or the Service would set AFTERPULL_PORT to an address.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: afterpull
      containers:
        - name: afterpull
          image: afterpull:0.3.0
          envFrom:
            - secretRef:
                name: afterpull
          env:
            # Named, so that a secret without it stops the pod instead of giving each a SQLite file of its own.
            - name: AFTERPULL_STORE
              valueFrom:
                secretKeyRef:
                  name: afterpull
                  key: AFTERPULL_STORE
          ports:
            - name: http
              containerPort: 8000
          resources:
            # For the worker, and for the process in which it fits context models: see docs/performance.md.
            requests: { cpu: "1", memory: 384Mi }
            limits: { cpu: "2", memory: 1Gi }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3 # longer than the service's deadline
          lifecycle:
            preStop:
              # Load balancers need a moment to forget the pod before it stops listening.
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir:
            sizeLimit: 256Mi
