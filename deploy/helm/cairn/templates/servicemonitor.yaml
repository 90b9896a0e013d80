{{- if (.Values.serviceMonitor).enabled -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "cairn.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cairn.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "cairn.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.ports.metrics }}, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "cairn.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cairn.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "cairn.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval | default "30s" }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
{{- end }}
