{{/* The values that place the pods with `selector`, with defaults that bring them through the loss of a node. */}}
{{- define "dagwright.placement" -}}
{{- /* Kubernetes would leave the pod on a silent node for five minutes. Ours are safe to move sooner. */}}
{{- /* The first toleration that matches a taint counts, so the user's come first. */}}
{{- $tolerations := .Values.tolerations | default list }}
{{- range list "unreachable" "not-ready" }}
{{- $soon := dict "key" (print "node.kubernetes.io/" .) "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 10 }}
{{- $tolerations = append $tolerations $soon }}
{{- end }}
tolerations: {{ toJson $tolerations }}
affinity:
{{- if hasKey (.Values.affinity | default dict) "podAntiAffinity" }} {}
{{- else }}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{ toJson .selector }}
{{- end }}
{{- end }}
