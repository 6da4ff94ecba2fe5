apiVersion: apps/v1
kind: Deployment
metadata: { name: gateway }
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: gateway }
  template:
    metadata:
      labels: { app.kubernetes.io/component: gateway }
    spec:
      automountServiceAccountToken: false
      containers:
        - name: trestle
          args:
            - serve
            - gateway
            - --certs=/certs
            - --runner-addr=runner:7421
            - --agentloop-addr=agentloop:7421
            - --artifact-addr=artifact:7421
            - --computer-addr=computer:7421
            - --auth-addr=auth:7421
            - --tls-cert=/public/tls.crt
            - --tls-key=/public/tls.key
            - --drain-delay=5s
          envFrom:
            - configMapRef: { name: telemetry }
          ports:
            - { name: public, containerPort: 7420 }
          volumeMounts:
            - { name: public, mountPath: /public, readOnly: true }
      volumes:
        - { name: certs, secret: { secretName: certs-gateway } }
        - { name: public, secret: { secretName: certs-public } }
---
apiVersion: v1
kind: Service
metadata: { name: gateway }
spec:
  selector: { app.kubernetes.io/component: gateway }
  ports:
    - { name: https, port: 7420 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: gateway }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: gateway }
