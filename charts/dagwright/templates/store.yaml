{{- define "dagwright.rules.store" -}}
# What the store keeps belongs to a namespace's UID.
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: [dagwright.dev], resources: [storepasses], verbs: [create, patch]}
{{- end }}

{{- if .Values.store.enabled }}
{{- $name := include "dagwright.store" . }}
{{- $metadata := mergeOverwrite (include "dagwright.metadata" . | fromYaml) (dict "name" $name) | toJson }}
{{- $selector := mergeOverwrite (include "dagwright.selector" . | fromYaml) (dict "app.kubernetes.io/component" "store") }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ $metadata }}
---
# The store puts its keys here when it first starts, and the controller reads them.
apiVersion: v1
kind: Secret
metadata: {{ $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $metadata }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get, update]}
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
{{ include "dagwright.grant" (dict "root" . "role" "store-tokens" "account" $name "rules" "- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}") }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{ $metadata }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ quote .Values.store.volume.size }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ $metadata }}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ mergeOverwrite (include "dagwright.labels" . | fromYaml) $selector | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "dagwright.pod" . | nindent 6 }}
      containers:
        - name: store
          {{- include "dagwright.container" . | nindent 10 }}
          args: [store, --url=file:///data, --name={{ $name }}, "--listen=:10250"]
          # The root file system is read-only, and the TLS key passes through a file.
          env: [{name: TMPDIR, value: /dev/shm}]
          ports:
            # The firewalls of private clusters let the API server reach this port on every node.
            - {name: https, containerPort: 10250}
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: {{ $name }}}}
---
apiVersion: v1
kind: Service
metadata: {{ $metadata }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: https, port: 443, targetPort: https}
{{- end }}
