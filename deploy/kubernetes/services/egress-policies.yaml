# Nothing gets out but calls to the services, DNS, OTLP, and what the policies below allow.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: egress-default }
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector: {}
      ports: [{ port: 7420 }, { port: 7421 }]
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports: [{ port: 4317 }, { port: 4318 }]
---
# PostgreSQL, Redis, and the targets of notifications: HTTPS, Slack and mail servers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: egress-runner }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: runner }
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 5432 }, { port: 6379 }, { port: 443 }, { port: 465 }, { port: 587 }]
---
# PostgreSQL, Vault, and orgs' identity providers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: egress-auth }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: auth }
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 5432 }, { port: 8200 }, { port: 443 }]
---
# PostgreSQL.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: egress-artifact }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: artifact }
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 5432 }]
---
# Redis. Pages leave through their runs' workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: egress-computer }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: computer }
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 6379 }]
---
# Redis, where the replicas share providers' limits.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: egress-agentloop }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: agentloop }
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 6379 }]
---
# Model providers and S3, and the agent of EKS Pod Identity, which gives their credentials.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: egress-https }
spec:
  podSelector:
    matchExpressions:
      - { key: app.kubernetes.io/component, operator: In, values: [agentloop, artifact] }
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 443 }]
    - to:
        - ipBlock: { cidr: 169.254.170.23/32 }
        - ipBlock: { cidr: "fd00:ec2::23/128" }
      ports: [{ port: 80 }]
---
# Runs reach the internet, but no private network and no cloud metadata.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: egress-worker }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: worker }
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
