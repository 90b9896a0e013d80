{{- if (.Values.openshift).enabled -}}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ include "cairn.clusterName" . }}
  labels:
    {{- include "cairn.labels" . | nindent 4 }}
allowHostPID: true
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowedCapabilities:
  {{- include "cairn.capabilities" . | nindent 2 }}
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: ["*"]
volumes: [configMap, csi, downwardAPI, emptyDir, hostPath, persistentVolumeClaim, projected, secret]
{{- end }}
