{{- $store := include "dagwright.store.values" . | fromJson }}
{{- if $store.enabled }}
{{- if and (gt (int $store.replicas) 1) (not $store.url) }}
{{- fail "store.replicas can be over 1 only with a bucket in store.url, as a volume has one writer" }}
{{- end }}
{{- if and $store.url (or $store.volume.existingClaim $store.volume.storageClass) }}
{{- fail "store.url and store.volume name two places for the data; leave out one" }}
{{- end }}
{{- if and $store.secret (not $store.url) }}
{{- fail "store.secret has the credentials of a bucket, so it needs store.url" }}
{{- end }}
{{- $name := include "dagwright.store" . }}
{{- $metadata := mergeOverwrite (include "dagwright.metadata" . | fromYaml) (dict "name" $name) | toJson }}
{{- $selector := include "dagwright.store.selector" . | fromYaml }}
apiVersion: v1
kind: Service
metadata: {{ $metadata }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 8080, targetPort: http}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ $metadata }}
spec:
  podSelector:
    matchLabels: {{ toJson $selector }}
  policyTypes: [Ingress]
  ingress:
    # Viewers come through the API server, whose address no selector can name. Each request needs a pass.
    - ports: [{port: https, protocol: TCP}]
    - ports: [{port: http, protocol: TCP}]
      {{- with .Values.networkPolicy.from }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
{{- if not (include "dagwright.store.lacksVolume" .) }}
{{- if not (or $store.url $store.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
{{- $kept := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
metadata: {{ set (fromJson $metadata) "annotations" $kept | toJson }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $store.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $store.volume.size }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ $metadata }}
spec:
  replicas: {{ int $store.replicas }}
  {{- if $store.url }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ mergeOverwrite (dict) $store.podLabels (include "dagwright.labels" . | fromYaml) $selector | toJson }}
      {{- with $store.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- $placement := include "dagwright.placement" (dict "Values" .Values "selector" $selector) | fromYaml }}
      {{- $pod := include "dagwright.pod" (merge (dict "Values" $placement) .) | fromYaml }}
      {{- if not $store.url }}
      {{- /* By default the kubelet would go through every file at each start. */}}
      {{- $_ := set $pod.securityContext "fsGroupChangePolicy" "OnRootMismatch" }}
      {{- with include "dagwright.store.fsGroup" . }}
      {{- $_ := set $pod.securityContext "fsGroup" (int64 .) }}
      {{- end }}
      {{- end }}
      {{- toYaml $pod | nindent 6 }}
      containers:
        - name: store
          {{- include "dagwright.container" . | nindent 10 }}
          resources: {{ toJson $store.resources }}
          args:
            - store
            - {{ printf "--url=%s" ($store.url | default "file:///data") | quote }}
            {{- if not (or $store.url $store.volume.existingClaim) }}
            - --size={{ $store.volume.size }}
            {{- end }}
            - --name={{ $name }}
            - --owner={{ include "dagwright.store.role" . }}
            - --listen=:10250
            - --metrics=:8080
            - --log-level={{ .Values.logLevel }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
          env:
            # The root file system is read-only, and the TLS key passes through a file.
            - {name: TMPDIR, value: /dev/shm}
            {{- range $key, $value := $store.env }}
            - {name: {{ quote $key }}, value: {{ $value | replace "$" "$$" | quote }}}
            {{- end }}
          {{- with $store.secret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports:
            # The firewalls of private clusters let the API server reach this port on every node.
            - {name: https, containerPort: 10250}
            - {name: http, containerPort: 8080}
          {{- include "dagwright.probes" . | nindent 10 }}
          {{- if not $store.url }}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: {{ $store.volume.existingClaim | default $name | quote }}}}
          {{- end }}
{{- if gt (int $store.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ $metadata }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- end }}
{{- end }}
