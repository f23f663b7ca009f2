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
      {{- include "dagwright.pod" . | nindent 6 }}
      containers:
        - name: controller
          {{- include "dagwright.container" . | nindent 10 }}
          args:
            - controller
            - --task-image={{ include "dagwright.image" . }}
            - --listen=:8080
            - --reports={{ ternary ":8081" "off" .Values.reports }}
            - --lease={{ include "dagwright.name" . }}
            {{- with .Values.taskPodTemplate }}
            {{- /* Kubernetes would replace $(NAME) in an argument, and turns $$ into $. */}}
            - {{ printf "--task-pod-template=%s" (toJson .) | replace "$" "$$" | quote }}
            {{- end }}
            - --log-level={{ .Values.logLevel }}
            {{- with .Values.runUrl }}
            - {{ printf "--run-url=%s" . | quote }}
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
          # The root file system is read-only, and the key for the reports port passes through a file.
          env: [{name: TMPDIR, value: /dev/shm}]
          {{- with .Values.archive.secret }}
          envFrom:
            - {prefix: DAGWRIGHT_ARCHIVE_, secretRef: {name: {{ quote . }}}}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            {{- if .Values.reports }}
            - {name: reports, containerPort: 8081}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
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
