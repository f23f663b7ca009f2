{{- define "dagwright.rules.controller" -}}
- {apiGroups: [dagwright.dev], resources: [pipelines, backfills, pools, datasets], verbs: [get, list, watch]}
# For the annotation that tells an object from its restored copy.
- {apiGroups: [dagwright.dev], resources: [pipelines, backfills, datasets], verbs: [patch]}
# For the Dataset of what a task produces, and the Pipeline that carries out a poll.
- {apiGroups: [dagwright.dev], resources: [datasets], verbs: [create]}
- {apiGroups: [dagwright.dev], resources: [pipelines], verbs: [create, update, delete]}
# patch is for labels, the finalizer and retrying a child, and delete for pruning history.
- {apiGroups: [dagwright.dev], resources: [pipelineruns], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [dagwright.dev], resources: [pipelinestates, datasetstates], verbs: [get, list, watch, create, update]}
- {apiGroups: [dagwright.dev], resources: [pipelines/status, pipelineruns/status, backfills/status, pools/status, datasets/status], verbs: [update]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
# Large outputs leave a pod through its log.
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
# Variables, pinned definitions, large outputs and log tails.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
# Workspaces. patch changes their owner when a run gets its first teardown.
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, create, patch, delete]}
# To tell what must give way to a full quota.
- {apiGroups: [""], resources: [resourcequotas], verbs: [get, list]}
# To tell whether OpenShift assigns the user of a pod. A RoleBinding gives this for its own namespace.
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
# Only a pod's events tell why a volume cannot be mounted, or that the kubelet evicted it.
- {apiGroups: [""], resources: [events], verbs: [list, create]}
{{- if .Values.namespaces }}
# For the finalizer that keeps the controller's rights in a namespace that is being deleted, until its runs are let go.
- {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], resourceNames: [{{ include "dagwright.binding" . }}], verbs: [get, patch]}
{{- end }}
{{- end }}

{{- define "dagwright.rules.cluster" -}}
# To tell whether a pod on a silent node may still be running.
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- if .Values.reports }}
# To tell which pod a runner's report is from.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
{{- end }}
{{- end }}

{{- $account := include "dagwright.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "dagwright.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "dagwright.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $account }}], verbs: [get, update, patch]}
  {{- if (include "dagwright.store.values" . | fromJson).enabled }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "dagwright.store" . }}], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "dagwright.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote .Release.Namespace }}}
{{ include "dagwright.grant" (dict "root" . "role" "controller" "account" $account "namespaces" .Values.namespaces "rules" (include "dagwright.rules.controller" .)) }}
{{ include "dagwright.grant" (dict "root" . "role" "cluster" "account" $account "rules" (include "dagwright.rules.cluster" .)) }}
