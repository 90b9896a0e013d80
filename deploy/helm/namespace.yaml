apiVersion: v1
kind: Namespace
metadata:
  name: cairn
  labels:
    # Pod Security admission allows hostPID and added capabilities at this level alone.
    pod-security.kubernetes.io/enforce: privileged
