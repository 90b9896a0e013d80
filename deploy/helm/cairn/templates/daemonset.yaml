{{- $hasAppArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "cairn.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cairn.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "cairn.selector" . | nindent 6 }}
  updateStrategy:
    {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "cairn.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      annotations:
        checksum/config: {{ include "cairn.restartDigest" . | quote }}
        {{- if (.Values.openshift).enabled }}
        openshift.io/required-scc: {{ include "cairn.clusterName" . }}
        {{- end }}
        {{- if and .Values.appArmorProfile (not $hasAppArmorField) }}
        {{- $profile := .Values.appArmorProfile }}
        {{- $older := dict "Unconfined" "unconfined" "RuntimeDefault" "runtime/default" }}
        container.apparmor.security.beta.kubernetes.io/cairn: {{ get $older $profile.type | default (print "localhost/" $profile.localhostProfile) }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "cairn.account" . }}
      hostPID: true
      # A Service named cairn would otherwise set CAIRN_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      {{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: cairn
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --config, /etc/cairn/cairn.yaml]
          env:
            - name: CAIRN_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.extraEnvFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.ports.metrics }}
            {{- if .Values.exposeProfiles }}
            - name: http
              containerPort: {{ .Values.ports.http }}
            {{- end }}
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
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add:
                {{- include "cairn.capabilities" . | nindent 16 }}
            {{- range $key := list "seccompProfile" "seLinuxOptions" ($hasAppArmorField | ternary "appArmorProfile" "") }}
            {{- with get $.Values $key }}
            {{- dict $key . | toYaml | nindent 12 }}
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/cairn, readOnly: true}
            - {name: cgroup, mountPath: /host/sys/fs/cgroup, readOnly: true}
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
            - {name: cache, mountPath: /var/cache/cairn}
            {{- if .Values.secretName }}
            - {name: secrets, mountPath: /etc/cairn-secrets, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "cairn.name" . }}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        - name: cache
          emptyDir:
            sizeLimit: {{ .Values.cacheSize }}
        {{- with .Values.secretName }}
        - name: secrets
          secret:
            secretName: {{ . | quote }}
            # Not for the workers that run as nobody.
            defaultMode: 0400
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
