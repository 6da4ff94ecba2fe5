apiVersion: apps/v1
kind: Deployment
metadata: { name: worker }
spec:
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/component: worker }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "7429" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 330
      # This and the container's last three settings are what bubblewrap needs.
      hostUsers: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001 }
      containers:
        - name: trestle
          image: trestle
          args:
            - worker
            - --slots=16
            - --drain-timeout=5m
            - --admin-listen=:7429
            - --certs=/certs
            - --runner-addr=runner:7421
            - --agentloop-addr=agentloop:7421
            - --artifact-addr=artifact:7421
            - --computer-addr=computer:7421
            - --auth-addr=auth:7421
          envFrom:
            - configMapRef: { name: telemetry }
          ports:
            - { name: admin, containerPort: 7429 }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            procMount: Unmasked
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
          volumeMounts:
            - { name: certs, mountPath: /certs, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: certs, secret: { secretName: certs-worker } }
        - { name: tmp, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: worker }
spec:
  maxUnavailable: 25%
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: worker }
spec:
  scaleTargetRef: { name: worker }
  minReplicaCount: 1
  maxReplicaCount: 50
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Every runner reports the whole queue. Busy slots count too, or an empty
        # queue would remove the workers that emptied it.
        query: max(trestle_queue_depth{pool=""}) + (sum(trestle_worker_slots_used) or vector(0))
        threshold: "16" # The worker's --slots.
        ignoreNullValues: "false"
