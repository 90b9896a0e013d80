{{- if dig "rbac" "create" true .Values.AsMap -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "cairn.clusterName" . }}
  labels:
    {{- include "cairn.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- if (.Values.openshift).enabled }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ include "cairn.clusterName" . }}]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "cairn.clusterName" . }}
  labels:
    {{- include "cairn.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "cairn.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "cairn.account" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
