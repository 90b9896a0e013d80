{{- if include "cairn.createsAccount" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "cairn.account" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cairn.labels" . | nindent 4 }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
