{{- define "dagwright.rules.webhooks" -}}
- {apiGroups: [dagwright.dev], resources: [pipelines], verbs: [list, watch]}
# The ids that have started a run.
- {apiGroups: [dagwright.dev], resources: [pipelinestates], verbs: [get]}
# get shows whether the run that has an event's name is of an id that has been forgotten.
- {apiGroups: [dagwright.dev], resources: [pipelineruns], verbs: [create, get]}
{{- end }}

{{- /* helm upgrade --reuse-values gives none of the defaults that an earlier release lacked. */}}
{{- $values := .Values.webhooks | default dict }}
{{- if $values.enabled }}
{{- $name := printf "%s-webhooks" (include "dagwright.name" .) }}
{{- $metadata := mergeOverwrite (include "dagwright.metadata" . | fromYaml) (dict "name" $name) | toJson }}
{{- $selector := mergeOverwrite (include "dagwright.selector" . | fromYaml) (dict "app.kubernetes.io/component" "webhooks") }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ $metadata }}
{{ include "dagwright.grant" (dict "root" . "role" "webhooks" "account" $name "namespaces" .Values.namespaces "rules" (include "dagwright.rules.webhooks" .)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ $metadata }}
spec:
  replicas: {{ $values.replicas | default 1 }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ mergeOverwrite (include "dagwright.labels" . | fromYaml) $selector | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "dagwright.pod" . | nindent 6 }}
      containers:
        - name: webhooks
          {{- include "dagwright.container" . | nindent 10 }}
          resources: {{ $values.resources | default dict | toJson }}
          args:
            - webhooks
            - --listen=:8080
            - --log-level={{ .Values.logLevel }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          {{- include "dagwright.probes" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata: {{ $metadata }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- end }}
