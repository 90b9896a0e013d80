{{/* After `helm upgrade --reuse-values`, a value that an earlier chart lacked is absent. */}}

{{- define "cairn.application" -}}
{{- .Values.nameOverride | default "cairn" | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "cairn.name" -}}
{{- $application := include "cairn.application" . -}}
{{- $name := contains $application .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $application) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* Empty if the chart is not to create the account. */}}
{{- define "cairn.createsAccount" -}}
{{- if dig "serviceAccount" "create" true .Values.AsMap }}true{{ end -}}
{{- end }}

{{- define "cairn.account" -}}
{{- $usual := include "cairn.createsAccount" . | empty | ternary "default" (include "cairn.name" .) -}}
{{- (.Values.serviceAccount).name | default $usual -}}
{{- end }}

{{/* Releases of one name in two namespaces must not share their cluster-wide objects. */}}
{{- define "cairn.clusterName" -}}
{{ include "cairn.name" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "cairn.selector" -}}
app.kubernetes.io/name: {{ include "cairn.application" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and one object's own labels. No value may change those of the selector. */}}
{{- define "cairn.labelsWith" -}}
{{- $root := first . -}}
{{- $version := dict "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $selector := include "cairn.selector" $root | fromYaml -}}
{{- mergeOverwrite $version ($root.Values.commonLabels | default dict) (last . | default dict) $selector | toYaml -}}
{{- end }}

{{- define "cairn.labels" -}}
{{- include "cairn.labelsWith" (list . dict) -}}
{{- end }}

{{- define "cairn.capabilities" -}}
{{- concat .Values.capabilities (.Values.sysAdmin | ternary (list "SYS_ADMIN") list) | toYaml -}}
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
{{- range $key := list "pyroscope" "otlp" -}}
{{- $server := get $.Values $key | default dict -}}
{{- if $server.url -}}
{{- $_ := set $config $key (prepend (get $config $key | default list) $server) -}}
{{- else if omit $server "url" -}}
{{- fail (printf "%s has settings but no url; set %s.url to the server's base URL" $key $key) -}}
{{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}

{{/* A digest of the keys that a running agent does not reload. */}}
{{- define "cairn.restartDigest" -}}
{{- $config := include "cairn.config" . | fromYaml -}}
{{- omit $config "labels" "relabel_configs" "pyroscope" "otlp" | toJson | sha256sum -}}
{{- end }}
