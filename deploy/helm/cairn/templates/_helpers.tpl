{{- define "cairn.name" -}}
{{- $name := contains "cairn" .Release.Name | ternary .Release.Name (printf "%s-cairn" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* Releases of one name in two namespaces must not share their cluster-wide objects. */}}
{{- define "cairn.clusterName" -}}
{{ include "cairn.name" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "cairn.selector" -}}
app.kubernetes.io/name: cairn
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cairn.labels" -}}
{{ include "cairn.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The agent's configuration file. */}}
{{- define "cairn.config" -}}
{{- $host := .Values.exposeProfiles | ternary "" "127.0.0.1" -}}
{{- $config := dict
  "listen" (printf "%s:%d" $host (int .Values.ports.http))
  "metrics_listen" (printf ":%d" (int .Values.ports.metrics))
  "cgroup_root" "/host/sys/fs/cgroup"
  "kubernetes" (dict "enabled" true)
-}}
{{- $config = mergeOverwrite $config (deepCopy .Values.config) -}}
{{- if not (hasSuffix (printf ":%d" (int .Values.ports.metrics)) (toString $config.metrics_listen)) -}}
{{- fail "the probes would miss config.metrics_listen; give it the port in ports.metrics" -}}
{{- end -}}
{{- if .Values.pyroscope.url -}}
{{- $_ := set $config "pyroscope" (prepend ($config.pyroscope | default list) .Values.pyroscope) -}}
{{- else if omit .Values.pyroscope "url" -}}
{{- fail "pyroscope has settings but no url; set pyroscope.url to the server's base URL" -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}

{{/* A digest of the keys that a running agent does not reload. */}}
{{- define "cairn.restartDigest" -}}
{{- $config := include "cairn.config" . | fromYaml -}}
{{- omit $config "labels" "relabel_configs" "pyroscope" | toJson | sha256sum -}}
{{- end }}
