# Generated from the chart by `cargo xtask dist --manifest`, for Kubernetes 1.30 or later.
apiVersion: v1
kind: Namespace
metadata:
  name: cairn
  labels:
    # Pod Security admission allows hostPID and added capabilities at this level alone.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cairn
  namespace: "cairn"
  labels:
    app.kubernetes.io/instance: cairn
    app.kubernetes.io/name: cairn
    app.kubernetes.io/version: 0.1.0
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cairn
  namespace: "cairn"
  labels:
    app.kubernetes.io/instance: cairn
    app.kubernetes.io/name: cairn
    app.kubernetes.io/version: 0.1.0
data:
  cairn.yaml: |
    cgroup_root: /host/sys/fs/cgroup
    kubernetes:
      enabled: true
    listen: 127.0.0.1:7420
    log:
      format: json
    metrics_listen: :7421
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cairn-cairn
  labels:
    app.kubernetes.io/instance: cairn
    app.kubernetes.io/name: cairn
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cairn-cairn
  labels:
    app.kubernetes.io/instance: cairn
    app.kubernetes.io/name: cairn
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cairn-cairn
subjects:
  - kind: ServiceAccount
    name: cairn
    namespace: "cairn"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cairn
  namespace: "cairn"
  labels:
    app.kubernetes.io/instance: cairn
    app.kubernetes.io/name: cairn
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cairn
      app.kubernetes.io/instance: "cairn"
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: cairn
        app.kubernetes.io/name: cairn
        app.kubernetes.io/version: 0.1.0
      annotations:
        checksum/config: "4e82e3fab0a2b40541860e8eb95b0b0bf3ea1eee62fee5be9da8ac576db36d70"
    spec:
      serviceAccountName: cairn
      hostPID: true
      # A Service named cairn would otherwise set CAIRN_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      containers:
        - name: cairn
          image: "cairn:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [run, --config, /etc/cairn/cairn.yaml]
          env:
            - name: CAIRN_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 7421
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 640Mi
            requests:
              cpu: 20m
              memory: 96Mi
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add:
                - BPF
                - PERFMON
                - SYS_PTRACE
                - CHECKPOINT_RESTORE
                - DAC_READ_SEARCH
                - SYSLOG
                - KILL
                - SETUID
                - SETGID
                - SYS_ADMIN
            seccompProfile:
              type: RuntimeDefault
            seLinuxOptions:
              type: spc_t
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - {name: config, mountPath: /etc/cairn, readOnly: true}
            - {name: cgroup, mountPath: /host/sys/fs/cgroup, readOnly: true}
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
            - {name: cache, mountPath: /var/cache/cairn}
      volumes:
        - name: config
          configMap:
            name: cairn
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        - name: cache
          emptyDir:
            sizeLimit: 2Gi
