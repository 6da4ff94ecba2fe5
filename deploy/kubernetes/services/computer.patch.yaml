# Where the computer service differs from what every service has.
apiVersion: apps/v1
kind: Deployment
metadata: { name: computer }
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 630
      # Lets the pod's own first process reap what Chromium leaves.
      shareProcessNamespace: true
      # This and the container's profiles are what Chromium's sandbox needs.
      hostUsers: false
      containers:
        - name: trestle
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 8Gi }
          securityContext:
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
