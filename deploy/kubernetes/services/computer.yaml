apiVersion: apps/v1
kind: Deployment
metadata: { name: computer }
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: computer }
  template:
    metadata:
      labels: { app.kubernetes.io/component: computer }
    spec:
      automountServiceAccountToken: false
      containers:
        - name: trestle
          args:
            - serve
            - computer
            - --certs=/certs
            - --auth-addr=auth:7421
            - --runner-addr=runner:7421
            - --drain-timeout=10m
          env:
            - name: TRESTLE_REDIS_URL
              valueFrom: { secretKeyRef: { name: redis, key: url } }
          envFrom:
            - configMapRef: { name: telemetry }
          ports:
            - { name: grpc, containerPort: 7421 }
      volumes:
        - { name: certs, secret: { secretName: certs-computer } }
---
apiVersion: v1
kind: Service
metadata: { name: computer }
spec:
  clusterIP: None # Callers balance over the replicas themselves.
  selector: { app.kubernetes.io/component: computer }
  ports:
    - { name: grpc, port: 7421 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: computer }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: computer }
