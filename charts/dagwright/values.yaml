image:
  # Where you pushed the image built from the Dockerfile. Tasks that name no image use it too.
  repository: dagwright
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# For the controller's pod. Task pods use those of their service account or podTemplate.
imagePullSecrets: []

# The namespaces to serve, which must exist. Empty serves all.
namespaces: []

crds:
  # Also the view, trigger and edit roles. Turn off for every release but one if several share a cluster.
  install: true

# What run_url is in templates, with {namespace} and {name} in it. Default: the run's page if ui.enabled,
# else its address in the API.
runUrl: ""

# Merged under the podTemplate of every task, such as {spec: {nodeSelector: {pool: batch}}}.
taskPodTemplate: {}

# Pods tell the controller of a success themselves, which saves up to a second between two tasks.
reports: true

ui:
  # The dashboard. Each request acts with the viewer's own Kubernetes token.
  enabled: false
  # Where people reach it, for the links in alerts. The default suits kubectl port-forward.
  url: http://localhost:8080
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

store:
  # Keeps logs, finished runs, large outputs, code and environments.
  enabled: true
  volume:
    size: 10Gi

archive:
  # A Secret in the release's namespace with the keys of an elasticsearch connection, and optionally `index`.
  secret: ""

metrics:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar finds by its grafana_dashboard label.
  dashboard: false
  # Added to all three, for whatever selects them.
  labels: {}

networkPolicy:
  enabled: true
  # Who may read /metrics, as NetworkPolicy peers. Empty is anyone.
  from: []
  # Where the controller may connect, as egress rules. Empty is anywhere. It needs the API server, and the archive.
  egress: []

# One works, and the others stand by.
replicas: 1

# debug, info or warning.
logLevel: info

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
