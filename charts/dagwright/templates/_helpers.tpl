{{- define "dagwright.name" -}}
{{ ternary .Release.Name (printf "%s-dagwright" .Release.Name) (contains "dagwright" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "dagwright.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "dagwright.selector" -}}
app.kubernetes.io/name: dagwright
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "dagwright.controller" -}}
{{ include "dagwright.selector" . }}
app.kubernetes.io/component: controller
{{- end }}

{{/* The metadata of an object that is named after the release. */}}
{{- define "dagwright.metadata" -}}
name: {{ include "dagwright.name" . }}
namespace: {{ quote .Release.Namespace }}
labels: {{- include "dagwright.labels" . | nindent 2 }}
{{- end }}

{{- define "dagwright.monitoring" -}}
{{ include "dagwright.metadata" . }}
{{- with .Values.metrics.labels }}
{{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "dagwright.labels" -}}
{{ include "dagwright.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What the chart's pods have in common. They pass the restricted level. */}}
{{- define "dagwright.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with index $.Values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "dagwright.container" -}}
image: {{ include "dagwright.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "dagwright.archive" -}}
{{- with .Values.archive.secret -}}
envFrom:
  - {prefix: DAGWRIGHT_ARCHIVE_, secretRef: {name: {{ quote . }}}}
{{- end }}
{{- end }}

{{- define "dagwright.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 1
  failureThreshold: 120
readinessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{/* A ClusterRole, bound to an account in each of the namespaces given, or everywhere if there are none. */}}
{{- define "dagwright.grant" -}}
{{- $name := printf "%s-%s-%s" (include "dagwright.name" .root) .root.Release.Namespace .role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "dagwright.labels" .root | nindent 4 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
rules: {{- .rules | nindent 2 }}
{{- range $namespace := .namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "ClusterRoleBinding" "RoleBinding" (empty $namespace) }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "dagwright.labels" $.root | nindent 4 }}
  {{- with $.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.account }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}

{{- define "dagwright.binding" -}}
{{ printf "%s-%s-controller" (include "dagwright.name" .) .Release.Namespace }}
{{- end }}
