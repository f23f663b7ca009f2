apiVersion: apps/v1
kind: Deployment
metadata: {{- include "dagwright.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "dagwright.controller" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "dagwright.labels" . | nindent 8 }}
        app.kubernetes.io/component: controller
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "dagwright.name" . }}
      {{- $placement := include "dagwright.placement" (dict "Values" .Values "selector" (include "dagwright.controller" . | fromYaml)) }}
      {{- include "dagwright.pod" (merge (dict "Values" (fromYaml $placement)) .) | nindent 6 }}
      containers:
        - name: controller
          {{- include "dagwright.container" . | nindent 10 }}
          resources: {{ toJson .Values.resources }}
          args:
            - controller
            - --task-image={{ include "dagwright.image" . }}
            - --listen=:8080
            - --reports={{ ternary ":8081" "off" .Values.reports }}
            - --lease={{ include "dagwright.name" . }}
            {{- if (include "dagwright.store.values" . | fromJson).enabled }}
            - --store={{ include "dagwright.store" . }}
            {{- end }}
            {{- with .Values.taskPodTemplate }}
            {{- /* Kubernetes would replace $(NAME) in an argument, and turns $$ into $. */}}
            - {{ printf "--task-pod-template=%s" (toJson .) | replace "$" "$$" | quote }}
            {{- end }}
            - --log-level={{ .Values.logLevel }}
            {{- $page := printf "%s/ns/{namespace}/runs/{name}" (trimSuffix "/" .Values.ui.url) }}
            {{- with .Values.runUrl | default (ternary $page "" .Values.ui.enabled) }}
            - {{ printf "--run-url=%s" . | quote }}
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- if .Values.namespaces }}
            - --role-binding={{ include "dagwright.binding" . }}
            {{- end }}
          # The root file system is read-only, and the key for the reports port passes through a file.
          env: [{name: TMPDIR, value: /dev/shm}]
          {{- include "dagwright.archive" . | nindent 10 }}
          ports:
            - {name: http, containerPort: 8080}
            {{- if .Values.reports }}
            - {name: reports, containerPort: 8081}
            {{- end }}
          {{- include "dagwright.probes" . | nindent 10 }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "dagwright.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "dagwright.controller" . | nindent 6 }}
{{- end }}
