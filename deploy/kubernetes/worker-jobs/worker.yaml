apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata: { name: worker }
spec:
  pollingInterval: 5
  maxReplicaCount: 200
  rollout: { strategy: gradual } # A new version leaves running Jobs alone.
  # A claimed run has left the queue, so only Jobs that are still starting count against it.
  scalingStrategy: { strategy: accurate, pendingPodConditions: [Ready] }
  triggers:
    # Any runner counts the whole queue when it is asked. Prometheus would repeat one
    # count until its next scrape, and each poll would start Jobs for the same runs.
    - type: metrics-api
      metadata:
        url: http://runner.trestle:7429/metrics
        format: prometheus
        valueLocation: trestle_queue_depth{pool=""}
        targetValue: "1"
  jobTargetRef:
    backoffLimit: 0 # The runner queues a dead worker's run again.
    template:
      metadata:
        labels: { app.kubernetes.io/component: worker }
        annotations: { prometheus.io/scrape: "true", prometheus.io/port: "7429" }
      spec:
        restartPolicy: Never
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
              - --once
              - --idle-timeout=30s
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
              requests: { cpu: 250m, memory: 512Mi }
              limits: { memory: 2Gi }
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
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: ingress-keda }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: runner }
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: keda }
      ports: [{ port: 7429 }]
