{{- define "dagwright.store" -}}
{{ include "dagwright.name" . }}-store
{{- end }}

{{- define "dagwright.store.role" -}}
{{ printf "%s-%s-store" (include "dagwright.name" .) .Release.Namespace }}
{{- end }}

{{- define "dagwright.store.selector" -}}
{{ include "dagwright.selector" . }}
app.kubernetes.io/component: store
{{- end }}

{{/* These repeat values.yaml, which `helm upgrade --reuse-values` ignores. A release from before the store has none. */}}
{{- define "dagwright.store.defaults" -}}
enabled: true
volume: {size: 10Gi, storageClass: "", existingClaim: "", fsGroup: auto}
url: ""
secret: ""
env: {}
replicas: 1
serviceAccountAnnotations: {}
podLabels: {}
podAnnotations: {}
resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 512Mi}
{{- end }}

{{- define "dagwright.store.values" -}}
{{- $given := .Values.store | default dict }}
{{- $values := include "dagwright.store.defaults" . | fromYaml }}
{{- $volume := $values.volume }}
{{- range $key, $value := $given }}{{ $_ := set $values $key $value }}{{ end }}
{{- range $key, $value := $given.volume }}{{ $_ := set $volume $key $value }}{{ end }}
{{- toJson (set $values "volume" $volume) }}
{{- end }}

{{/*
"true" if the cluster is known to have no volume for the store's claim. Its pod would then stay Pending, and
`helm install --wait` fail. Under `helm template` and Argo CD, lookup finds nothing, not even the namespace.
*/}}
{{- define "dagwright.store.lacksVolume" -}}
{{- $store := include "dagwright.store.values" . | fromJson }}
{{- if and $store.enabled (not (or $store.url $store.volume.storageClass $store.volume.existingClaim)) }}
{{- $found := lookup "v1" "PersistentVolumeClaim" .Release.Namespace (include "dagwright.store" .) }}
{{- if and (not $found) (lookup "v1" "Namespace" "" "kube-system") }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- range $key, $value := .metadata.annotations }}
{{- if and (hasSuffix "kubernetes.io/is-default-class" $key) (eq $value "true") }}{{ $found = true }}{{ end }}
{{- end }}
{{- end }}
{{- if not $found }}
{{- range (lookup "v1" "PersistentVolume" "" "").items }}
{{- if and (not .spec.storageClassName) (eq .status.phase "Available") }}{{ $found = true }}{{ end }}
{{- end }}
{{- end }}
{{- if not $found }}true{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The group that makes the volume writable. OpenShift assigns one itself, and refuses any other. */}}
{{- define "dagwright.store.fsGroup" -}}
{{- $group := (include "dagwright.store.values" . | fromJson).volume.fsGroup }}
{{- if not (kindIs "string" $group) }}
{{- int64 $group }}
{{- else if eq $group "auto" }}
{{- $assigns := .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- with lookup "v1" "Namespace" "" .Release.Namespace }}
{{- $assigns = or $assigns (hasKey (.metadata.annotations | default dict) "openshift.io/sa.scc.uid-range") }}
{{- end }}
{{- if not $assigns }}65532{{ end }}
{{- end }}
{{- end }}
