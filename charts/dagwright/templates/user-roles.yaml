{{- define "dagwright.rules.view" -}}
- {apiGroups: [dagwright.dev], resources: [pipelines, pipelineruns, backfills, pools, pipelinestates, datasets, datasetstates], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods, events], verbs: [get, list]}
# Logs, pinned definitions and log tails.
- {apiGroups: [""], resources: [pods/log, configmaps], verbs: [get]}
# The same, once they are in the store.
- {apiGroups: [dagwright.dev], resources: [storepasses], verbs: [get]}
{{- end }}

{{- define "dagwright.rules.trigger" -}}
{{ include "dagwright.rules.view" . }}
- {apiGroups: [dagwright.dev], resources: [pipelineruns], verbs: [create]}
{{- end }}

{{- define "dagwright.rules.edit" -}}
{{ include "dagwright.rules.view" . }}
- apiGroups: [dagwright.dev]
  resources: [pipelines, pipelineruns, backfills, pools, pipelinestates, datasets, datasetstates]
  verbs: [create, update, patch, delete, deletecollection]
{{- end }}

{{- if .Values.crds.install }}
{{- /* Kubernetes' view is part of its edit, and its edit of its admin. */}}
{{- range $role, $into := dict "view" "view" "trigger" "edit" "edit" "edit" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dagwright-{{ $role }}
  labels:
    {{- include "dagwright.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $into }}: "true"
rules: {{- include (printf "dagwright.rules.%s" $role) $ | nindent 2 }}
{{- end }}
{{- end }}
