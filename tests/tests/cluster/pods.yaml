apiVersion: v1
kind: Pod
metadata:
  name: web-1
spec:
  containers:
    - name: web
      image: web:test
      # The shell stays, so the program is not its container's first process.
      command: [busybox, sh, -c, "trap exit TERM; /program steady & wait"]
---
apiVersion: v1
kind: Pod
metadata:
  name: distroless-1
  annotations:
    pyroscope.io/service_name: checkout
spec:
  containers:
    - name: distroless
      image: distroless:test
      args: [steady]
      # Equal requests and limits give a pod's cgroup another shape of path.
      resources:
        limits: {cpu: 500m, memory: 64Mi}
      securityContext:
        runAsUser: 65532
        readOnlyRootFilesystem: true
---
apiVersion: v1
kind: Pod
metadata:
  name: dropped-1
  labels:
    profile: "no"
spec:
  containers:
    - name: dropped
      image: dropped:test
      args: [steady]
