apiVersion: apps/v1
kind: Deployment
metadata: { name: agentloop }
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: agentloop }
  template:
    metadata:
      labels: { app.kubernetes.io/component: agentloop }
    spec:
      serviceAccountName: agentloop
      automountServiceAccountToken: false
      containers:
        - name: trestle
          args:
            - serve
            - agentloop
            - --certs=/certs
            - --auth-addr=auth:7421
            - --runner-addr=runner:7421
          env:
            - name: TRESTLE_REDIS_URL
              valueFrom: { secretKeyRef: { name: redis, key: url } }
          envFrom:
            - configMapRef: { name: telemetry }
            - configMapRef: { name: agentloop }
            - secretRef: { name: providers, optional: true }
          ports:
            - { name: grpc, containerPort: 7421 }
      volumes:
        - { name: certs, secret: { secretName: certs-agentloop } }
---
apiVersion: v1
kind: Service
metadata: { name: agentloop }
spec:
  clusterIP: None # Callers balance over the replicas themselves.
  selector: { app.kubernetes.io/component: agentloop }
  ports:
    - { name: grpc, port: 7421 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: agentloop }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: agentloop }
---
# Bind this to a cloud role for Bedrock. A role of the default account would be the workers' too.
apiVersion: v1
kind: ServiceAccount
metadata: { name: agentloop }
