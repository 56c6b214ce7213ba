# Two relays for one database. docs/install.md has the steps, among them making the secret "handoff".
apiVersion: v1
kind: ConfigMap
metadata:
  name: handoff
data:
  handoff.yaml: |
    # Read for each new connection, so a rotated password needs no restart.
    db: ${file:/run/secrets/handoff/db}
    routes:
      - name: bus
        to: nats://nats:4222
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: handoff
spec:
  # One relay holds each route, and the other stands by.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: handoff}
  template:
    metadata:
      labels: {app.kubernetes.io/name: handoff}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than stop_timeout, so that a relay saves its positions and frees its leases.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: handoff}
      initContainers:
        # Many may run at once. Remove it if your own migration tool makes the tables.
        - name: migrate
          image: &image registry.example/handoff:VERSION
          args: [migrate]
          env:
            - name: HANDOFF_DB
              valueFrom:
                secretKeyRef: {name: handoff, key: db}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: &resources
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
      containers:
        - name: relay
          image: *image
          args: [relay, --config=/etc/handoff/handoff.yaml, "--listen=:8421", --json]
          env:
            - name: HANDOFF_TOKEN
              valueFrom:
                secretKeyRef: {name: handoff, key: token}
          ports:
            - {name: http, containerPort: 8421}
          # The relay listens once it has reached the database.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          securityContext: *confined
          resources: *resources
          volumeMounts:
            - {name: config, mountPath: /etc/handoff, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/handoff, readOnly: true}
      volumes:
        - name: config
          configMap: {name: handoff}
        - name: secrets
          secret: {secretName: handoff, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: handoff
  labels: {app.kubernetes.io/name: handoff}
spec:
  selector: {app.kubernetes.io/name: handoff}
  ports:
    - {name: http, port: 8421, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: handoff
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: handoff}
