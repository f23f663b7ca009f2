{{- define "dagwright.rules.store" -}}
# What a run that exists still needs is never removed.
- {apiGroups: [dagwright.dev], resources: [pipelineruns], verbs: [get, list]}
# Setting an owner needs the right to delete, where the cluster enforces that.
- {apiGroups: [dagwright.dev], resources: [storepasses], verbs: [list, watch, create, patch, delete]}
{{- end }}

{{- define "dagwright.rules.storeCluster" -}}
# Data belongs to a namespace's UID. A RoleBinding would go with its namespace, and then not tell that it has.
- {apiGroups: [""], resources: [namespaces], verbs: [get]{{ with .Values.namespaces }}, resourceNames: {{ toJson . }}{{ end }}}
# This role owns the viewers' passes, so that they go when the store does.
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ include "dagwright.store.role" . }}], verbs: [get]}
# To tell which pod a request is from.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
{{- end }}

{{- $store := include "dagwright.store.values" . | fromJson }}
{{- if $store.enabled }}
{{- $name := include "dagwright.store" . }}
{{- $metadata := mergeOverwrite (include "dagwright.metadata" . | fromYaml) (dict "name" $name) | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ with $store.serviceAccountAnnotations }}{{ set (fromJson $metadata) "annotations" . | toJson }}{{ else }}{{ $metadata }}{{ end }}
---
# The store puts its keys here when it first starts, and the controller reads them. The chart makes none, as each
# rendering would make others.
apiVersion: v1
kind: Secret
metadata: {{ $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $metadata }}
rules:
  # With a name, create counts only for a server-side apply. It brings the Secret back if that is deleted.
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get, list, watch, create, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
{{- $proxy := mergeOverwrite (fromJson $metadata) (dict "name" (printf "%s-proxy" $name)) | toJson }}
# Whoever has logged in may reach the store through the API server. It answers only to a pass.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $proxy }}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:{{ $name }}:https"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ $proxy }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-proxy}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{ include "dagwright.grant" (dict "root" . "role" "store" "account" $name "namespaces" .Values.namespaces "rules" (include "dagwright.rules.store" .)) }}
{{ include "dagwright.grant" (dict "root" . "role" "store-cluster" "account" $name "rules" (include "dagwright.rules.storeCluster" .)) }}
{{- end }}
