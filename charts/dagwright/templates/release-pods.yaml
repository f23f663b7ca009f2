{{- /* Task pods and runs with a teardown carry finalizers that only the controller removes. Without this, deleting them would hang. */}}
{{- define "dagwright.rules.release" -}}
- {apiGroups: [""], resources: [pods], verbs: [list, patch]}
- {apiGroups: [dagwright.dev], resources: [pipelineruns], verbs: [get, list, patch]}
# Setting an owner needs the right to delete, where the cluster enforces that.
- {apiGroups: [""], resources: [configmaps], verbs: [patch, delete]}
{{- include "dagwright.rules.binding" . }}
{{- end }}
{{- /* A RoleBinding that is still held would keep an uninstall that waits from ever reaching its last hook. */}}
{{- $when := ternary "post-delete" "pre-delete,post-delete" (empty .Values.namespaces) }}
{{- $name := printf "%s-release-pods" (include "dagwright.name" .) }}
{{- $hook := dict "helm.sh/hook" $when "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "dagwright.labels" . | nindent 4 }}
  annotations: {{ toJson $hook }}
{{ include "dagwright.grant" (dict "root" . "role" "release-pods" "account" $name "namespaces" .Values.namespaces "annotations" $hook "rules" (include "dagwright.rules.release" .)) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "dagwright.labels" . | nindent 4 }}
  annotations: {{ toJson (merge (dict "helm.sh/hook-weight" "1") $hook) }}
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 240
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "dagwright.pod" . | nindent 6 }}
      containers:
        - name: release-pods
          {{- include "dagwright.container" . | nindent 10 }}
          resources: {{ toJson .Values.resources }}
          args:
            - release-pods
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- if .Values.namespaces }}
            - --role-binding={{ include "dagwright.binding" . }}
            {{- end }}
