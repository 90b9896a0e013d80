apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cairn.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cairn.labels" . | nindent 4 }}
data:
  cairn.yaml: |
    {{- include "cairn.config" . | nindent 4 }}
