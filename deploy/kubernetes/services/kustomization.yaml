# The services, without workers. Build on worker-deployment or worker-jobs, and
# replace the settings below: see "Kubernetes" in docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - gateway.yaml
  - runner.yaml
  - agentloop.yaml
  - artifact.yaml
  - computer.yaml
  - auth.yaml
  - ingress-policies.yaml
  - egress-policies.yaml
patches:
  - path: common.patch.yaml
    target: { kind: Deployment }
  - path: computer.patch.yaml
# A rollout can have twice the replicas, with those that drain. Their connections
# then come to 92, and PostgreSQL allows 97 by default.
configMapGenerator:
  - name: telemetry
    literals:
      - TRESTLE_LOG_LEVEL=info
  - name: runner
    literals:
      - TRESTLE_PUBLIC_URL=https://trestle.example.com
      - TRESTLE_DATABASE_CONNS=12
  - name: agentloop
    literals:
      - TRESTLE_MODEL=
  - name: artifact
    literals:
      - TRESTLE_BUCKET_URL=s3://trestle?region=us-east-1
      - TRESTLE_DATABASE_CONNS=5
  - name: auth
    literals:
      - TRESTLE_PUBLIC_URL=https://trestle.example.com
      - TRESTLE_DATABASE_CONNS=6
      - TRESTLE_VAULT_ADDR=https://vault.example.com:8200
      - TRESTLE_VAULT_KUBERNETES_ROLE=trestle
