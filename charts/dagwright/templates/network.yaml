apiVersion: v1
kind: Service
metadata: {{- include "dagwright.metadata" . | nindent 2 }}
spec:
  selector: {{- include "dagwright.controller" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: http}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "dagwright.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "dagwright.controller" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: http, protocol: TCP}]
      {{- with .Values.networkPolicy.from }}
      from: {{ toJson . }}
      {{- end }}
    {{- if .Values.reports }}
    - ports: [{port: reports, protocol: TCP}]
      from: [{namespaceSelector: {}, podSelector: {matchExpressions: [{key: dagwright.dev/active, operator: Exists}]}}]
    {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
    {{- if (include "dagwright.store.values" $ | fromJson).enabled }}
    - to: [{podSelector: {matchLabels: {{ include "dagwright.store.selector" $ | fromYaml | toJson }}}}]
      ports: [{port: 10250, protocol: TCP}]
    # The store is found by its name. OpenShift's DNS pods listen on 5353.
    - to: [{namespaceSelector: {}}]
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}, {port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
    {{- end }}
  {{- end }}
{{- end }}
