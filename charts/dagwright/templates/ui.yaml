{{- if .Values.ui.enabled }}
{{- $name := printf "%s-ui" (include "dagwright.name" .) }}
{{- $metadata := mergeOverwrite (include "dagwright.metadata" . | fromYaml) (dict "name" $name) | toJson }}
{{- $selector := mergeOverwrite (include "dagwright.selector" . | fromYaml) (dict "app.kubernetes.io/component" "ui") }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ $metadata }}
{{- if not .Values.namespaces }}
# Its only right. Of these namespaces, it offers each viewer those in which their own token may look.
{{ include "dagwright.grant" (dict "root" . "role" "ui" "account" $name "rules" `- {apiGroups: [""], resources: [namespaces], verbs: [list]}`) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ $metadata }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ mergeOverwrite (include "dagwright.labels" . | fromYaml) $selector | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "dagwright.pod" . | nindent 6 }}
      containers:
        - name: ui
          {{- include "dagwright.container" . | nindent 10 }}
          resources: {{ toJson .Values.ui.resources }}
          args: [ui, --shared, --port=8080{{ range .Values.namespaces }}, --offer={{ . }}{{ end }}]
          {{- include "dagwright.archive" . | nindent 10 }}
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
