{{- /* Task pods carry a finalizer that only the controller removes. Without this, deleting them would hang. */}}
{{- $name := printf "%s-release-pods" (include "dagwright.name" .) }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "dagwright.labels" . | nindent 4 }}
  annotations: {{ toJson $hook }}
{{ include "dagwright.grant" (dict "root" . "role" "release-pods" "account" $name "namespaces" .Values.namespaces "annotations" $hook "rules" "- {apiGroups: [''], resources: [pods], verbs: [list, patch]}") }}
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
