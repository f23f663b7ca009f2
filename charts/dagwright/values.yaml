image:
  # Where you pushed the image built from the Dockerfile. Tasks that name no image use it too.
  repository: dagwright
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# For the chart's own pods. Task pods use those of their service account or podTemplate.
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

names:
  # An admission policy refuses a run, a backfill or a request that has someone else's name in `by`.
  check: true
  # It also refuses one that has no name. Otherwise a request without one only gets a warning.
  require: false

ui:
  # The dashboard. Each request acts with the viewer's own Kubernetes token.
  enabled: false
  # Where people reach it, for the links in alerts. The default suits kubectl port-forward.
  url: http://localhost:8080
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

webhooks:
  # The receiver that `webhook` triggers need. It speaks plain HTTP, so put an Ingress with TLS in front of it.
  enabled: false
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

store:
  # Keeps logs, finished runs, large outputs, code and environments.
  enabled: true
  # The data lies on a volume, unless there is a url.
  volume:
    size: 10Gi
    # Default: the cluster's default class.
    storageClass: ""
    # A claim of your own in the release's namespace, in place of the two above.
    existingClaim: ""
    # The group that the volume is made writable for: a number, none, or auto, which is none on OpenShift and else 65532.
    fsGroup: auto
  # A bucket and a path that nothing else uses: s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH.
  url: ""
  # A Secret in the release's namespace whose keys become variables, such as AWS_ACCESS_KEY_ID.
  secret: ""
  # More variables, such as {AWS_REGION: eu-west-1}.
  env: {}
  # More than one needs a bucket.
  replicas: 1
  # These two are for workload identity.
  serviceAccountAnnotations: {}
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 512Mi}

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
  # Rules for the store and for DNS are added.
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
