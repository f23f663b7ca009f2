{{- if .Values.metrics.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "dagwright.monitoring" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "dagwright.selector" . | nindent 6 }}
  endpoints:
    # Else `namespace` would be the controller's, not the Pipeline's.
    - {port: metrics, honorLabels: true}
{{- end }}

{{- if .Values.metrics.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "dagwright.monitoring" . | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | replace "job=\"dagwright" (printf "job=\"%s" (include "dagwright.name" .)) | nindent 2 }}
{{- end }}

{{- if .Values.metrics.dashboard }}
{{- $source := dict "type" "prometheus" "uid" "${source}" }}
{{- $panels := list }}
{{- range $number, $panel := .Files.Get "monitoring/panels.yaml" | fromYamlArray }}
{{- $targets := list }}
{{- $isBars := eq ($panel.type | default "") "bargauge" }}
{{- range $legend, $query := $panel.queries }}
{{- $targets = append $targets (dict "refId" (printf "Q%d" (len $targets)) "expr" $query "legendFormat" $legend "instant" $isBars) }}
{{- end }}
{{- $panels = append $panels (dict
  "id" (add1 $number) "title" $panel.title "type" ($panel.type | default "timeseries") "datasource" $source "targets" $targets
  "options" (ternary (dict "orientation" "horizontal") dict $isBars)
  "fieldConfig" (dict "defaults" (dict "unit" ($panel.unit | default "short")) "overrides" list)
  "gridPos" (dict "w" 8 "h" 8 "x" (mul 8 (mod $number 3)) "y" (mul 8 (div $number 3)))) }}
{{- end }}
{{- $variables := list
  (dict "name" "source" "label" "Data source" "type" "datasource" "query" "prometheus")
  (dict "name" "namespace" "type" "query" "datasource" $source "query" "label_values(dagwright_pipeline_valid, namespace)"
    "refresh" 2 "multi" true "includeAll" true "allValue" ".*" "current" (dict "text" "All" "value" "$__all")) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "dagwright.monitoring" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  dagwright.json: {{ dict "uid" "dagwright" "title" "Dagwright" "schemaVersion" 39 "refresh" "1m" "time" (dict "from" "now-24h" "to" "now") "templating" (dict "list" $variables) "panels" $panels | toJson | quote }}
{{- end }}
