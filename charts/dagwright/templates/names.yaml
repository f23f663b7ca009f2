{{- /* helm upgrade --reuse-values gives none of the defaults that an earlier release lacked. */}}
{{- $values := .Values.names | default dict }}
{{- if and $values.require (not (dig "check" true $values)) }}{{ fail "names.require needs names.check" }}{{ end }}
{{- if dig "check" true $values }}
{{- $prefix := printf "%s-%s" (include "dagwright.name" .) .Release.Namespace }}
{{- range $policy := list "own-name" "no-name" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}-{{ $policy }}
  labels: {{- include "dagwright.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [dagwright.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [pipelineruns, backfills]}
    {{- with $.Values.namespaces }}
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]
    {{- end }}
  {{- if eq $policy "no-name" }}
  matchConditions:
    - name: not-dagwright-itself
      expression: "!request.userInfo.username.startsWith('system:serviceaccount:{{ $.Release.Namespace }}:{{ include "dagwright.name" $ }}')"
  {{- end }}
  variables:
    - {name: me, expression: request.userInfo.username}
    # A copy from a backup has other people's names in it. The controller holds it, and records none of them.
    - name: isCopy
      expression: object.metadata.?annotations[?'dagwright.dev/uid'].orValue(object.metadata.uid) != object.metadata.uid
    - name: wasCopy
      expression: >-
        oldObject != null &&
        oldObject.metadata.?annotations[?'dagwright.dev/uid'].orValue(oldObject.metadata.uid) != oldObject.metadata.uid
    # An object that stops being a copy counts as new, unless it is a run that the controller has already held.
    - name: isNew
      expression: >-
        !variables.isCopy && (oldObject == null || variables.wasCopy &&
        (object.kind == 'Backfill' || oldObject.?status.?conditions.orValue([]).size() == 0))
    - name: requests
      expression: >-
        oldObject == null && variables.isCopy ? [] : object.spec.?requests.orValue([]).filter(each,
        variables.isNew || !(each in oldObject.spec.?requests.orValue([])))
    - name: wasCancelled
      expression: "!variables.isNew && (oldObject == null || oldObject.spec.?cancel.orValue(false))"
  validations:
    {{- if eq $policy "own-name" }}
    - expression: "!variables.isNew || object.spec.?by.orValue(variables.me) == variables.me"
      messageExpression: "'spec.by can only be your own name, ' + variables.me"
      reason: Forbidden
    - expression: variables.requests.all(each, each.?by.orValue(variables.me) == variables.me)
      messageExpression: "'in a request that you add or change, by can only be your own name, ' + variables.me"
      reason: Forbidden
    - expression: variables.wasCancelled || object.spec.?cancelledBy.orValue(variables.me) == variables.me
      messageExpression: "'spec.cancelledBy can only be your own name, ' + variables.me"
      reason: Forbidden
    - expression: >-
        !variables.wasCancelled || oldObject == null ||
        object.spec.?cancelledBy.orValue('') == oldObject.spec.?cancelledBy.orValue('') &&
        object.spec.?cancelComment.orValue('') == oldObject.spec.?cancelComment.orValue('')
      message: spec.cancelledBy and spec.cancelComment cannot change once the backfill is cancelled
      reason: Forbidden
    {{- else }}
    - expression: variables.requests.all(each, has(each.by))
      messageExpression: "'a request is recorded without a name unless it has by: ' + variables.me"
      reason: Forbidden
    - expression: variables.wasCancelled || !object.spec.?cancel.orValue(false) || has(object.spec.cancelledBy)
      messageExpression: "'a cancel is recorded without a name unless the spec has cancelledBy: ' + variables.me"
      reason: Forbidden
    {{- if $values.require }}
    - expression: "!variables.isNew || has(object.spec.by)"
      messageExpression: "'it is recorded without a name unless the spec has by: ' + variables.me"
      reason: Forbidden
    {{- end }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $prefix }}-{{ $policy }}
  labels: {{- include "dagwright.labels" $ | nindent 4 }}
spec:
  policyName: {{ $prefix }}-{{ $policy }}
  validationActions: [{{ ternary "Deny" "Warn" (or (eq $policy "own-name") (not (empty $values.require))) }}]
{{- end }}
{{- end }}
