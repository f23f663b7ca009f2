# Made from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pipelines.dagwright.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: dagwright.dev
  scope: Namespaced
  names:
    kind: Pipeline
    plural: pipelines
    singular: pipeline
    shortNames:
    - dwp
    categories:
    - dagwright
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Schedule
      type: string
      jsonPath: .status.schedule
    - name: Paused
      type: boolean
      jsonPath: .status.paused
    - name: Next run
      type: string
      jsonPath: .status.nextRun
    - name: Tasks
      type: integer
      jsonPath: .status.taskCount
      priority: 1
    - name: Stale from
      type: string
      jsonPath: .status.stale[0].start
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Error
      type: string
      jsonPath: .status.error.message
    schema:
      openAPIV3Schema:
        type: object
        description: A graph of tasks, each run in a pod of its own.
        required:
        - spec
        properties:
          spec:
            description: A graph of tasks, each run in a pod of its own.
            properties:
              description:
                description: What the pipeline does, in Markdown.
                type: string
              extends:
                description: Another Pipeline that this one is merged over.
                type: string
              schedule:
                properties:
                  cron:
                    description: Five fields, or a preset such as `@daily`, or a list of those. Read in `timeZone`.
                    maxItems: 20
                    x-kubernetes-preserve-unknown-fields: true
                  every:
                    description: Elapsed time between ticks, counted from `startDate`.
                    x-kubernetes-int-or-string: true
                  except:
                    properties:
                      holidays:
                        description: 'Public holidays: a country such as `GB`, a region such as `GB-ENG`, or a market such
                          as `XNYS`. It may be a list.'
                        x-kubernetes-preserve-unknown-fields: true
                      dates:
                        description: Days in `timeZone`, such as `2027-03-01`.
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: Days that have no tick. An interval stretches over them.
                  timeZone:
                    description: 'The IANA zone of `cron`, of dates with no offset, and of `ds`. Default: `UTC`.'
                    type: string
                  startDate:
                    description: No logical date is earlier than this.
                    x-kubernetes-preserve-unknown-fields: true
                  endDate:
                    description: No logical date is later. A date alone includes its whole day.
                    x-kubernetes-preserve-unknown-fields: true
                  catchup:
                    description: 'Run every interval that was missed, not only the latest. Default: `false`.'
                    type: boolean
                  mode:
                    description: '`Interval`: a run starts when its interval ends, and its logical date is the interval''s
                      start. `Tick`: the logical date is the tick itself. Default: `Interval`.'
                    enum:
                    - Interval
                    - Tick
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: When to run. Unset, only when triggered.
              needs:
                description: 'Datasets that must cover a run''s interval before it starts: each a name, or a map of `dataset`,
                  `offset` and `timeout`.'
                items:
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 100
                type: array
              whenStale:
                description: 'What happens to an interval when a dataset that it needed is written again. Default: `Mark`.'
                enum:
                - Mark
                - Rerun
                type: string
              triggers:
                description: What starts runs besides the schedule.
                items:
                  properties:
                    name:
                      description: Needed to tell two of one kind apart. Unset, it is the kind.
                      type: string
                    datasets:
                      properties:
                        all:
                          description: Start a run once each of these has had an update.
                          items:
                            type: string
                          maxItems: 100
                          type: array
                        any:
                          description: Start a run once one of these has had an update.
                          items:
                            type: string
                          maxItems: 100
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Start a run when datasets are updated.
                    webhook:
                      properties:
                        tokenSha256:
                          description: The SHA-256 of the token, in hex. A list lets you change tokens. Required.
                          x-kubernetes-preserve-unknown-fields: true
                        id:
                          description: A template for the event's id, over `body`, `headers` and `event`.
                          type: string
                        params:
                          description: Templates for the run's parameters, over the same.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Start a run for each event that is posted.
                    poll:
                      description: A task body and an `interval`. Each event that the task lists starts a run.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    keepIds:
                      description: 'How long an event''s id is remembered after it was last seen. Default: `7d`.'
                      x-kubernetes-int-or-string: true
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 10
                type: array
              pollsFor:
                description: The Pipeline whose `poll` this one carries out. The controller sets this.
                type: string
              paused:
                description: 'Start no runs by schedule or trigger. The annotation `dagwright.dev/paused` does too. Default:
                  `false`.'
                type: boolean
              maxActiveRuns:
                description: 'How many runs may be running at once. Others queue. Default: `16`.'
                minimum: 1
                type: integer
              history:
                properties:
                  succeeded:
                    description: 'How many runs that succeeded are kept. Default: `30`.'
                    minimum: 0
                    type: integer
                  failed:
                    description: 'How many runs that failed or were cancelled are kept. Default: `100`.'
                    minimum: 0
                    type: integer
                  keep:
                    description: 'How long the store keeps a run after its end, with its logs and outputs. Default: `90d`.'
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: How many finished runs that Dagwright made to keep.
              maxActiveTasks:
                description: 'How many tasks of one run may have a pod at once. Default: `16`.'
                minimum: 1
                type: integer
              timeout:
                description: How long a run may take once it has started.
                x-kubernetes-int-or-string: true
              lateAfter:
                description: Alert if a run has not ended this long after its creation.
                x-kubernetes-int-or-string: true
              callbacks:
                properties:
                  failure:
                    description: A task body to run after a failure with no retry left.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  retry:
                    description: One to run after an attempt that will be retried.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  success:
                    description: One to run after success.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  late:
                    description: One to run when `lateAfter` has passed.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: What to run when something happens to a run.
              workspace:
                properties:
                  size:
                    description: 'How large it is. Default: `1Gi`.'
                    x-kubernetes-preserve-unknown-fields: true
                  storageClassName:
                    description: Unset, it is the cluster's default.
                    type: string
                  accessMode:
                    description: 'With `ReadWriteOnce`, pods that run at the same time go to the same node. Default: `ReadWriteOnce`.'
                    enum:
                    - ReadWriteOnce
                    - ReadWriteMany
                    type: string
                  keep:
                    description: How long it stays after its run has ended, even if a quota is full. Unset, it is freed an
                      hour after a success, and at any time after the end for a quota.
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: A volume that a run's tasks share.
              verdict:
                description: 'Which failures fail a run: that of any task, or as in Airflow only those of the graph''s leaves.
                  Default: `AnyTask`.'
                enum:
                - AnyTask
                - Leaves
                type: string
              params:
                additionalProperties:
                  properties:
                    type:
                      description: Unset, it is the type of the default or enum, or else `string`.
                      enum:
                      - string
                      - integer
                      - number
                      - boolean
                      - array
                      - object
                      type: string
                    enum:
                      description: The only values allowed.
                      items:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      minItems: 1
                      type: array
                    pattern:
                      description: A regular expression that must match in full.
                      maxLength: 1000
                      type: string
                    minimum:
                      description: The least number allowed.
                      type: number
                    maximum:
                      description: The greatest number allowed.
                      type: number
                    exclusiveMinimum:
                      description: Numbers must be greater than this.
                      type: number
                    exclusiveMaximum:
                      description: Numbers must be less than this.
                      type: number
                    minLength:
                      description: The fewest characters allowed.
                      minimum: 0
                      type: integer
                    maxLength:
                      description: The most characters allowed.
                      minimum: 0
                      type: integer
                    description:
                      description: What the parameter is for.
                      type: string
                    default:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      description: The value when a run gives none. Without it, each run must give one.
                    items:
                      properties:
                        type:
                          description: Unset, it is the type of the default or enum, or else `string`.
                          enum:
                          - string
                          - integer
                          - number
                          - boolean
                          - array
                          - object
                          type: string
                        enum:
                          description: The only values allowed.
                          items:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          minItems: 1
                          type: array
                        pattern:
                          description: A regular expression that must match in full.
                          maxLength: 1000
                          type: string
                        minimum:
                          description: The least number allowed.
                          type: number
                        maximum:
                          description: The greatest number allowed.
                          type: number
                        exclusiveMinimum:
                          description: Numbers must be greater than this.
                          type: number
                        exclusiveMaximum:
                          description: Numbers must be less than this.
                          type: number
                        minLength:
                          description: The fewest characters allowed.
                          minimum: 0
                          type: integer
                        maxLength:
                          description: The most characters allowed.
                          minimum: 0
                          type: integer
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: What each item of an array must be.
                    minItems:
                      description: The fewest items allowed.
                      minimum: 0
                      type: integer
                    maxItems:
                      description: The most items allowed.
                      minimum: 0
                      type: integer
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: What a run can be given, by name. Templates read `params`.
                type: object
              varsFrom:
                description: ConfigMaps whose keys templates read as `vars`, pinned when a run starts. The last one wins.
                items:
                  type: string
                type: array
              defaults:
                description: Settings that each task is merged over.
                properties:
                  triggerRule:
                    description: 'Which endings of the upstream tasks let this one run. Airflow''s names and meanings. Default:
                      `all_success`.'
                    enum:
                    - all_success
                    - all_failed
                    - all_done
                    - all_done_min_one_success
                    - all_done_setup_success
                    - all_skipped
                    - one_success
                    - one_failed
                    - one_done
                    - none_failed
                    - none_failed_min_one_success
                    - none_skipped
                    - always
                    type: string
                  branch:
                    description: 'The output names the downstream tasks to run. The others are skipped. Default: `false`.'
                    type: boolean
                  shortCircuit:
                    description: 'An output that is empty or false skips everything downstream. Default: `false`.'
                    type: boolean
                  when:
                    description: An expression. If it is false, the task is skipped with no pod.
                    x-kubernetes-preserve-unknown-fields: true
                  allowFailure:
                    description: 'If this task fails, the run carries on and can still succeed. Default: `false`.'
                    type: boolean
                  retries:
                    description: 'How many more attempts a failing task gets. Default: `0`.'
                    minimum: 0
                    type: integer
                  retryDelay:
                    description: 'The wait before a retry. Default: `10s`.'
                    x-kubernetes-int-or-string: true
                  retryBackoff:
                    description: 'Each wait is this many times the one before. Default: `1`.'
                    minimum: 1
                    type: number
                  maxRetryDelay:
                    description: 'Back-off makes no wait longer than this. Default: `1d`.'
                    x-kubernetes-int-or-string: true
                  disruptionRetries:
                    description: 'More attempts for a task whose pod is evicted, deleted or lost, used before `retries`. Default:
                      `0`.'
                    minimum: 0
                    type: integer
                  onOutOfMemory:
                    properties:
                      factor:
                        description: 'Each such attempt gets this many times the memory of the last. Default: `2`.'
                        maximum: 100
                        type: number
                        minimum: 1
                      max:
                        description: No attempt gets more than this, such as `8Gi`. Required.
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: Try again with more memory, apart from `retries`. Later runs start from the size that worked.
                  exitCodes:
                    properties:
                      skip:
                        description: The codes that skip the task. Unset, it is 99.
                        items:
                          maximum: 255
                          minimum: 1
                          type: integer
                        type: array
                      final:
                        description: The codes that fail it with no retry and end a sensor. Unset, a sensor's are 126 and
                          127.
                        items:
                          maximum: 255
                          minimum: 1
                          type: integer
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: Which exits of a `container`, `bash` or `python` task skip it, or allow no retry.
                  timeout:
                    description: How long an attempt may run once it has started.
                    x-kubernetes-int-or-string: true
                  startTimeout:
                    description: 'How long a pod may take to be scheduled and to start. Default: `15m`.'
                    x-kubernetes-int-or-string: true
                  startAhead:
                    description: 'Let its pod start while the tasks before it still run, and wait there for its turn. Writing
                      `true` also says that those tasks change none of its Secrets. Default: `true`.'
                    type: boolean
                  dependsOnPast:
                    description: 'Wait until this task has passed on the previous logical date. Default: `false`.'
                    type: boolean
                  waitForDownstream:
                    description: 'Like `dependsOnPast`, and for its direct downstream tasks too. Default: `false`.'
                    type: boolean
                  pool:
                    description: A Pool, one of whose slots each pod of the task takes.
                    type: string
                  priority:
                    description: 'Tasks with a higher one get slots first, in a run and in a pool. Default: `0`.'
                    type: integer
                  sensor:
                    properties:
                      interval:
                        description: 'The wait between two checks. Default: `1m`.'
                        x-kubernetes-int-or-string: true
                      backoff:
                        description: 'Each wait is this many times the one before. Default: `1`.'
                        minimum: 1
                        type: number
                      maxInterval:
                        description: 'Back-off makes no wait longer than this. Default: `1h`.'
                        x-kubernetes-int-or-string: true
                      timeout:
                        description: 'When to give up, counted from the first check. Default: `7d`.'
                        x-kubernetes-int-or-string: true
                      skipOnTimeout:
                        description: 'Giving up skips the task instead of failing it. Default: `false`.'
                        type: boolean
                      podPerCheck:
                        description: 'Give each check a pod of its own, however close they are. Default: `false`.'
                        type: boolean
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: Repeat the task until it succeeds, with no pod between checks that are far apart.
                  forEach:
                    description: 'Run once for each `item`: a list, a template, or a map of `items` and `maxActive`.'
                    x-kubernetes-preserve-unknown-fields: true
                  lateAfter:
                    description: Alert if not ended this long after the run's creation.
                    x-kubernetes-int-or-string: true
                  callbacks:
                    properties:
                      failure:
                        description: A task body to run after a failure with no retry left.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      retry:
                        description: One to run after an attempt that will be retried.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      success:
                        description: One to run after success.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      late:
                        description: One to run when `lateAfter` has passed.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: What to run when something happens to it.
                  outputFormat:
                    description: 'How to read what a `container` or `bash` task writes to `$DAGWRIGHT_OUTPUT`. With `File`,
                      which is for `bash`, `python` and `http`, that is a file or a folder of any size. Default: `Text`.'
                    enum:
                    - Text
                    - JSON
                    - File
                    type: string
                  trustOutput:
                    description: 'Store the output unchecked, although the task has Secrets. You vouch that it holds none.
                      Default: `false`.'
                    type: boolean
                  templating:
                    description: 'Set to false to leave `{{ }}` in this task''s fields as it is. Default: `true`.'
                    type: boolean
                  connections:
                    description: 'Secrets whose keys the task gets as variables: each a name, or a map of `name` and `prefix`.'
                    items:
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  image:
                    description: The image to run in. Unset, it is Dagwright's own.
                    type: string
                  env:
                    description: Environment variables, as in a pod.
                    items:
                      properties:
                        name:
                          description: The variable's name. Required.
                          type: string
                        value:
                          description: Its value. It reaches the process byte for byte.
                          x-kubernetes-preserve-unknown-fields: true
                        valueFrom:
                          description: Where Kubernetes finds the value, as in a pod.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  resources:
                    properties:
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: 'What the scheduler reserves, such as `cpu: 1`.'
                        type: object
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: 'What the task may use at most, such as `memory: 1Gi`.'
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: CPU, memory and the like, as in a pod.
                  podTemplate:
                    description: '`metadata` and `spec` to merge over the pod. The task''s container is named `main`.'
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              templates:
                additionalProperties:
                  description: A task without its name and edges.
                  properties:
                    triggerRule:
                      description: 'Which endings of the upstream tasks let this one run. Airflow''s names and meanings. Default:
                        `all_success`.'
                      enum:
                      - all_success
                      - all_failed
                      - all_done
                      - all_done_min_one_success
                      - all_done_setup_success
                      - all_skipped
                      - one_success
                      - one_failed
                      - one_done
                      - none_failed
                      - none_failed_min_one_success
                      - none_skipped
                      - always
                      type: string
                    branch:
                      description: 'The output names the downstream tasks to run. The others are skipped. Default: `false`.'
                      type: boolean
                    shortCircuit:
                      description: 'An output that is empty or false skips everything downstream. Default: `false`.'
                      type: boolean
                    when:
                      description: An expression. If it is false, the task is skipped with no pod.
                      x-kubernetes-preserve-unknown-fields: true
                    allowFailure:
                      description: 'If this task fails, the run carries on and can still succeed. Default: `false`.'
                      type: boolean
                    retries:
                      description: 'How many more attempts a failing task gets. Default: `0`.'
                      minimum: 0
                      type: integer
                    retryDelay:
                      description: 'The wait before a retry. Default: `10s`.'
                      x-kubernetes-int-or-string: true
                    retryBackoff:
                      description: 'Each wait is this many times the one before. Default: `1`.'
                      minimum: 1
                      type: number
                    maxRetryDelay:
                      description: 'Back-off makes no wait longer than this. Default: `1d`.'
                      x-kubernetes-int-or-string: true
                    disruptionRetries:
                      description: 'More attempts for a task whose pod is evicted, deleted or lost, used before `retries`.
                        Default: `0`.'
                      minimum: 0
                      type: integer
                    onOutOfMemory:
                      properties:
                        factor:
                          description: 'Each such attempt gets this many times the memory of the last. Default: `2`.'
                          maximum: 100
                          type: number
                          minimum: 1
                        max:
                          description: No attempt gets more than this, such as `8Gi`. Required.
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Try again with more memory, apart from `retries`. Later runs start from the size that worked.
                    exitCodes:
                      properties:
                        skip:
                          description: The codes that skip the task. Unset, it is 99.
                          items:
                            maximum: 255
                            minimum: 1
                            type: integer
                          type: array
                        final:
                          description: The codes that fail it with no retry and end a sensor. Unset, a sensor's are 126 and
                            127.
                          items:
                            maximum: 255
                            minimum: 1
                            type: integer
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Which exits of a `container`, `bash` or `python` task skip it, or allow no retry.
                    timeout:
                      description: How long an attempt may run once it has started.
                      x-kubernetes-int-or-string: true
                    startTimeout:
                      description: 'How long a pod may take to be scheduled and to start. Default: `15m`.'
                      x-kubernetes-int-or-string: true
                    startAhead:
                      description: 'Let its pod start while the tasks before it still run, and wait there for its turn. Writing
                        `true` also says that those tasks change none of its Secrets. Default: `true`.'
                      type: boolean
                    dependsOnPast:
                      description: 'Wait until this task has passed on the previous logical date. Default: `false`.'
                      type: boolean
                    waitForDownstream:
                      description: 'Like `dependsOnPast`, and for its direct downstream tasks too. Default: `false`.'
                      type: boolean
                    pool:
                      description: A Pool, one of whose slots each pod of the task takes.
                      type: string
                    priority:
                      description: 'Tasks with a higher one get slots first, in a run and in a pool. Default: `0`.'
                      type: integer
                    sensor:
                      properties:
                        interval:
                          description: 'The wait between two checks. Default: `1m`.'
                          x-kubernetes-int-or-string: true
                        backoff:
                          description: 'Each wait is this many times the one before. Default: `1`.'
                          minimum: 1
                          type: number
                        maxInterval:
                          description: 'Back-off makes no wait longer than this. Default: `1h`.'
                          x-kubernetes-int-or-string: true
                        timeout:
                          description: 'When to give up, counted from the first check. Default: `7d`.'
                          x-kubernetes-int-or-string: true
                        skipOnTimeout:
                          description: 'Giving up skips the task instead of failing it. Default: `false`.'
                          type: boolean
                        podPerCheck:
                          description: 'Give each check a pod of its own, however close they are. Default: `false`.'
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Repeat the task until it succeeds, with no pod between checks that are far apart.
                    forEach:
                      description: 'Run once for each `item`: a list, a template, or a map of `items` and `maxActive`.'
                      x-kubernetes-preserve-unknown-fields: true
                    lateAfter:
                      description: Alert if not ended this long after the run's creation.
                      x-kubernetes-int-or-string: true
                    callbacks:
                      properties:
                        failure:
                          description: A task body to run after a failure with no retry left.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        retry:
                          description: One to run after an attempt that will be retried.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        success:
                          description: One to run after success.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        late:
                          description: One to run when `lateAfter` has passed.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: What to run when something happens to it.
                    outputFormat:
                      description: 'How to read what a `container` or `bash` task writes to `$DAGWRIGHT_OUTPUT`. With `File`,
                        which is for `bash`, `python` and `http`, that is a file or a folder of any size. Default: `Text`.'
                      enum:
                      - Text
                      - JSON
                      - File
                      type: string
                    trustOutput:
                      description: 'Store the output unchecked, although the task has Secrets. You vouch that it holds none.
                        Default: `false`.'
                      type: boolean
                    templating:
                      description: 'Set to false to leave `{{ }}` in this task''s fields as it is. Default: `true`.'
                      type: boolean
                    connections:
                      description: 'Secrets whose keys the task gets as variables: each a name, or a map of `name` and `prefix`.'
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    image:
                      description: The image to run in. Unset, it is Dagwright's own.
                      type: string
                    env:
                      description: Environment variables, as in a pod.
                      items:
                        properties:
                          name:
                            description: The variable's name. Required.
                            type: string
                          value:
                            description: Its value. It reaches the process byte for byte.
                            x-kubernetes-preserve-unknown-fields: true
                          valueFrom:
                            description: Where Kubernetes finds the value, as in a pod.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    resources:
                      properties:
                        requests:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: 'What the scheduler reserves, such as `cpu: 1`.'
                          type: object
                        limits:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: 'What the task may use at most, such as `memory: 1Gi`.'
                          type: object
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: CPU, memory and the like, as in a pod.
                    podTemplate:
                      description: '`metadata` and `spec` to merge over the pod. The task''s container is named `main`.'
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    extends:
                      description: An entry of `spec.templates` that this is merged over.
                      type: string
                    produces:
                      description: The datasets that it writes. Its success covers the run's interval in each.
                      items:
                        type: string
                      maxItems: 1000
                      type: array
                    remember:
                      description: Save the output under this name on success. Later runs read it as `state.NAME`.
                      type: string
                    container:
                      properties:
                        command:
                          description: The program and its arguments. Unset, the image's entry point runs.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        args:
                          description: More arguments. Each reaches the program as written.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Run a program in any image.
                    bash:
                      properties:
                        script:
                          description: Run by `bash -e`, in a folder that holds the pipeline's files. Required.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Run a script.
                    python:
                      properties:
                        callable:
                          description: '`module:function`, from the pipeline''s files or from the image. Required.'
                          type: string
                        path:
                          description: Folders of the pipeline's files to import from as well, such as `src`.
                          items:
                            type: string
                          type: array
                        args:
                          description: Positional arguments.
                          items:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        kwargs:
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          description: Keyword arguments.
                          type: object
                        requirements:
                          description: Packages to install for it, such as `pandas==2.2.3`.
                          items:
                            type: string
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Call a function. What it returns is the output.
                    elasticsearch:
                      properties:
                        connection:
                          description: The Secret that says where the server is and how to log in. Required.
                          type: string
                        action:
                          description: '`upsert` sets the given fields and keeps the others, `index` replaces the document,
                            and `create` leaves one that exists as it is. Default: `upsert`.'
                          enum:
                          - upsert
                          - index
                          - create
                          - delete
                          - search
                          type: string
                        index:
                          description: The index, alias or data stream. Required.
                          type: string
                        documents:
                          description: A list of objects, or a template that gives one. Ids do for `delete`.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        documentsFile:
                          description: 'Instead, a file with one object a line: in the workspace, or an output.'
                          type: string
                        idField:
                          description: The field that holds a document's id. Unset, `_id`, or else `id`.
                          type: string
                        refresh:
                          description: 'Make what was written searchable before the task ends. Default: `false`.'
                          type: boolean
                        query:
                          description: 'For `search`: the query. Unset, every document matches.'
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        sort:
                          description: 'For `search`: the order.'
                          items:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        limit:
                          description: 'For `search`: only the first so many. Unset, all.'
                          maximum: 10000
                          minimum: 1
                          type: integer
                        saveTo:
                          description: 'For `search`: a file in the workspace to write the hits to.'
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Write, delete or search documents.
                    sql:
                      properties:
                        connection:
                          description: The Secret that says where the database is and how to log in. Required.
                          type: string
                        query:
                          description: One or more statements, separated by `;`. `:name` stands for a bind parameter. Required.
                          type: string
                        params:
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          description: The bind parameters.
                          type: object
                        rows:
                          description: A list of maps. A statement that binds their keys runs once for each.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        transaction:
                          description: 'Set to false for statements that cannot run in one, such as VACUUM. Default: `true`.'
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Run statements in PostgreSQL, MySQL or MariaDB. The rows are the output.
                    http:
                      properties:
                        url:
                          description: 'A whole URL, or a path below the connection''s. Values put in it are escaped. Default:
                            ``.'
                          type: string
                        connection:
                          description: A Secret with a base URL, a login, or both.
                          type: string
                        method:
                          description: Unset, it is POST if there is a body, and GET if not.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          - HEAD
                          - OPTIONS
                          type: string
                        headers:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: Request headers.
                          type: object
                        query:
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          description: Query parameters. A list repeats its key.
                          type: object
                        body:
                          description: Text is sent as it is, and anything else as JSON.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        expect:
                          description: The statuses that count as success. Unset, any from 200 to 299.
                          items:
                            type: integer
                          type: array
                        timeout:
                          description: 'How long the server may stay silent. Default: `1m`.'
                          x-kubernetes-int-or-string: true
                        saveTo:
                          description: A file in the workspace to write the reply to, whatever its size.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Make a request. The reply is the output.
                    notify:
                      properties:
                        connection:
                          description: The Secret that says where the message goes. Required.
                          type: string
                        title:
                          description: 'The subject or heading. Default: ``.'
                          x-kubernetes-preserve-unknown-fields: true
                        message:
                          description: Plain text. Required.
                          x-kubernetes-preserve-unknown-fields: true
                        to:
                          description: 'For e-mail: the recipients, instead of the connection''s.'
                          items:
                            type: string
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Send a message by e-mail, to Slack or to another service.
                    resource:
                      properties:
                        manifest:
                          description: The object, as for `kubectl create`. It needs no name. Required.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        succeeded:
                          description: An expression over the object, such as `status.phase == 'Done'`. A Job or Pod needs
                            none.
                          x-kubernetes-preserve-unknown-fields: true
                        failed:
                          description: An expression that is true once the object has failed.
                          x-kubernetes-preserve-unknown-fields: true
                        deleteWithRun:
                          description: Whether the object is deleted when the run is. Unset, only a Job or a Pod is.
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Create a Job or any other object, and wait for it to end.
                    waitFor:
                      properties:
                        time:
                          description: A date and time, or `06:30` for the first after the interval's end.
                          x-kubernetes-preserve-unknown-fields: true
                        delay:
                          description: Instead, how long to wait from when the task is ready.
                          x-kubernetes-int-or-string: true
                        pipeline:
                          description: Instead, another Pipeline whose run must have succeeded.
                          type: string
                        task:
                          description: Wait only for this task of that run.
                          type: string
                        logicalDate:
                          description: The date of that run. Unset, the same as this run's.
                          x-kubernetes-preserve-unknown-fields: true
                        ifFailed:
                          description: 'Whether to keep waiting for it to be put right. Default: `Wait`.'
                          enum:
                          - Wait
                          - Fail
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Wait for a time or for another pipeline, with no pod.
                    runPipeline:
                      properties:
                        pipeline:
                          description: The Pipeline to start a run of. Required.
                          type: string
                        logicalDate:
                          description: That run's logical date. Unset, it is given none.
                          x-kubernetes-preserve-unknown-fields: true
                        params:
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          description: That run's parameters.
                          type: object
                        wait:
                          description: 'End as that run does. If false, succeed once it is created. Default: `true`.'
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Start a run of another Pipeline, with no pod.
                    approval:
                      properties:
                        message:
                          description: 'What the approver is asked. Default: ``.'
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Wait for a person to approve, with no pod.
                    empty:
                      properties: {}
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'Do nothing, with no pod: a place to join or fan out. Write `{}`.'
                    latestOnly:
                      properties: {}
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Skip the tasks directly downstream unless this is the latest interval. Write `{}`.
                    group:
                      properties:
                        tasks:
                          description: The group's tasks, written like those of the Pipeline. Required.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          minItems: 1
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Run a graph of tasks. The output is the map of theirs.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: Parts of tasks by name, for a task's `extends`.
                type: object
              kustomize:
                properties:
                  namePrefix:
                    description: 'What Kustomize has put before names. Kustomize sets this. Default: ``.'
                    type: string
                  nameSuffix:
                    description: 'What it has put after them. Kustomize sets this. Default: ``.'
                    type: string
                  secrets:
                    description: The Secrets that `templates` name. Kustomize renames them here, and the templates follow.
                    items:
                      type: string
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: How Kustomize has renamed this Pipeline's Secrets.
              code:
                properties:
                  git:
                    properties:
                      url:
                        description: The repository, as `https://HOST/PATH`, `ssh://USER@HOST/PATH` or `USER@HOST:PATH`. Required.
                        type: string
                      ref:
                        description: 'A branch, a tag or a whole commit id. Unset, it is the default branch. Default: `HEAD`.'
                        type: string
                      path:
                        description: 'The folder of the repository that tasks get. Unset, it is all of it. Default: ``.'
                        type: string
                      connection:
                        description: A Secret with `token`, or `username` and `password`, and perhaps `ca.crt`; for SSH, with
                          `ssh-privatekey` and `known_hosts`. Tasks never get it.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The repository that holds the code. A run pins its commit when it starts. Required.
                  lockFile:
                    description: The requirements file to install, or `uv.lock`, or `""` for none. Unset, it is `uv.lock`
                      or else `requirements.txt`, if the folder has one.
                    type: string
                  builtFrom:
                    additionalProperties:
                      type: string
                    description: The hashes of the files that made this graph, which a commit must match. `build` sets this.
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: Code from Git, with its lock installed. `files` are laid over it.
              files:
                additionalProperties:
                  type: string
                description: Text files by relative path, which each task gets and can import.
                type: object
              filesFrom:
                description: ConfigMaps whose keys are more files. `files` wins over them.
                items:
                  type: string
                type: array
              tasks:
                description: The tasks. Each has a name and one kind. A base may have none.
                items:
                  properties:
                    triggerRule:
                      description: 'Which endings of the upstream tasks let this one run. Airflow''s names and meanings. Default:
                        `all_success`.'
                      enum:
                      - all_success
                      - all_failed
                      - all_done
                      - all_done_min_one_success
                      - all_done_setup_success
                      - all_skipped
                      - one_success
                      - one_failed
                      - one_done
                      - none_failed
                      - none_failed_min_one_success
                      - none_skipped
                      - always
                      type: string
                    branch:
                      description: 'The output names the downstream tasks to run. The others are skipped. Default: `false`.'
                      type: boolean
                    shortCircuit:
                      description: 'An output that is empty or false skips everything downstream. Default: `false`.'
                      type: boolean
                    when:
                      description: An expression. If it is false, the task is skipped with no pod.
                      x-kubernetes-preserve-unknown-fields: true
                    allowFailure:
                      description: 'If this task fails, the run carries on and can still succeed. Default: `false`.'
                      type: boolean
                    retries:
                      description: 'How many more attempts a failing task gets. Default: `0`.'
                      minimum: 0
                      type: integer
                    retryDelay:
                      description: 'The wait before a retry. Default: `10s`.'
                      x-kubernetes-int-or-string: true
                    retryBackoff:
                      description: 'Each wait is this many times the one before. Default: `1`.'
                      minimum: 1
                      type: number
                    maxRetryDelay:
                      description: 'Back-off makes no wait longer than this. Default: `1d`.'
                      x-kubernetes-int-or-string: true
                    disruptionRetries:
                      description: 'More attempts for a task whose pod is evicted, deleted or lost, used before `retries`.
                        Default: `0`.'
                      minimum: 0
                      type: integer
                    onOutOfMemory:
                      properties:
                        factor:
                          description: 'Each such attempt gets this many times the memory of the last. Default: `2`.'
                          maximum: 100
                          type: number
                          minimum: 1
                        max:
                          description: No attempt gets more than this, such as `8Gi`. Required.
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Try again with more memory, apart from `retries`. Later runs start from the size that worked.
                    exitCodes:
                      properties:
                        skip:
                          description: The codes that skip the task. Unset, it is 99.
                          items:
                            maximum: 255
                            minimum: 1
                            type: integer
                          type: array
                        final:
                          description: The codes that fail it with no retry and end a sensor. Unset, a sensor's are 126 and
                            127.
                          items:
                            maximum: 255
                            minimum: 1
                            type: integer
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Which exits of a `container`, `bash` or `python` task skip it, or allow no retry.
                    timeout:
                      description: How long an attempt may run once it has started.
                      x-kubernetes-int-or-string: true
                    startTimeout:
                      description: 'How long a pod may take to be scheduled and to start. Default: `15m`.'
                      x-kubernetes-int-or-string: true
                    startAhead:
                      description: 'Let its pod start while the tasks before it still run, and wait there for its turn. Writing
                        `true` also says that those tasks change none of its Secrets. Default: `true`.'
                      type: boolean
                    dependsOnPast:
                      description: 'Wait until this task has passed on the previous logical date. Default: `false`.'
                      type: boolean
                    waitForDownstream:
                      description: 'Like `dependsOnPast`, and for its direct downstream tasks too. Default: `false`.'
                      type: boolean
                    pool:
                      description: A Pool, one of whose slots each pod of the task takes.
                      type: string
                    priority:
                      description: 'Tasks with a higher one get slots first, in a run and in a pool. Default: `0`.'
                      type: integer
                    sensor:
                      properties:
                        interval:
                          description: 'The wait between two checks. Default: `1m`.'
                          x-kubernetes-int-or-string: true
                        backoff:
                          description: 'Each wait is this many times the one before. Default: `1`.'
                          minimum: 1
                          type: number
                        maxInterval:
                          description: 'Back-off makes no wait longer than this. Default: `1h`.'
                          x-kubernetes-int-or-string: true
                        timeout:
                          description: 'When to give up, counted from the first check. Default: `7d`.'
                          x-kubernetes-int-or-string: true
                        skipOnTimeout:
                          description: 'Giving up skips the task instead of failing it. Default: `false`.'
                          type: boolean
                        podPerCheck:
                          description: 'Give each check a pod of its own, however close they are. Default: `false`.'
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Repeat the task until it succeeds, with no pod between checks that are far apart.
                    forEach:
                      description: 'Run once for each `item`: a list, a template, or a map of `items` and `maxActive`.'
                      x-kubernetes-preserve-unknown-fields: true
                    lateAfter:
                      description: Alert if not ended this long after the run's creation.
                      x-kubernetes-int-or-string: true
                    callbacks:
                      properties:
                        failure:
                          description: A task body to run after a failure with no retry left.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        retry:
                          description: One to run after an attempt that will be retried.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        success:
                          description: One to run after success.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        late:
                          description: One to run when `lateAfter` has passed.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: What to run when something happens to it.
                    outputFormat:
                      description: 'How to read what a `container` or `bash` task writes to `$DAGWRIGHT_OUTPUT`. With `File`,
                        which is for `bash`, `python` and `http`, that is a file or a folder of any size. Default: `Text`.'
                      enum:
                      - Text
                      - JSON
                      - File
                      type: string
                    trustOutput:
                      description: 'Store the output unchecked, although the task has Secrets. You vouch that it holds none.
                        Default: `false`.'
                      type: boolean
                    templating:
                      description: 'Set to false to leave `{{ }}` in this task''s fields as it is. Default: `true`.'
                      type: boolean
                    connections:
                      description: 'Secrets whose keys the task gets as variables: each a name, or a map of `name` and `prefix`.'
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    image:
                      description: The image to run in. Unset, it is Dagwright's own.
                      type: string
                    env:
                      description: Environment variables, as in a pod.
                      items:
                        properties:
                          name:
                            description: The variable's name. Required.
                            type: string
                          value:
                            description: Its value. It reaches the process byte for byte.
                            x-kubernetes-preserve-unknown-fields: true
                          valueFrom:
                            description: Where Kubernetes finds the value, as in a pod.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    resources:
                      properties:
                        requests:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: 'What the scheduler reserves, such as `cpu: 1`.'
                          type: object
                        limits:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: 'What the task may use at most, such as `memory: 1Gi`.'
                          type: object
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: CPU, memory and the like, as in a pod.
                    podTemplate:
                      description: '`metadata` and `spec` to merge over the pod. The task''s container is named `main`.'
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    extends:
                      description: An entry of `spec.templates` that this is merged over.
                      type: string
                    produces:
                      description: The datasets that it writes. Its success covers the run's interval in each.
                      items:
                        type: string
                      maxItems: 1000
                      type: array
                    remember:
                      description: Save the output under this name on success. Later runs read it as `state.NAME`.
                      type: string
                    container:
                      properties:
                        command:
                          description: The program and its arguments. Unset, the image's entry point runs.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        args:
                          description: More arguments. Each reaches the program as written.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Run a program in any image.
                    bash:
                      properties:
                        script:
                          description: Run by `bash -e`, in a folder that holds the pipeline's files. Required.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Run a script.
                    python:
                      properties:
                        callable:
                          description: '`module:function`, from the pipeline''s files or from the image. Required.'
                          type: string
                        path:
                          description: Folders of the pipeline's files to import from as well, such as `src`.
                          items:
                            type: string
                          type: array
                        args:
                          description: Positional arguments.
                          items:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        kwargs:
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          description: Keyword arguments.
                          type: object
                        requirements:
                          description: Packages to install for it, such as `pandas==2.2.3`.
                          items:
                            type: string
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Call a function. What it returns is the output.
                    elasticsearch:
                      properties:
                        connection:
                          description: The Secret that says where the server is and how to log in. Required.
                          type: string
                        action:
                          description: '`upsert` sets the given fields and keeps the others, `index` replaces the document,
                            and `create` leaves one that exists as it is. Default: `upsert`.'
                          enum:
                          - upsert
                          - index
                          - create
                          - delete
                          - search
                          type: string
                        index:
                          description: The index, alias or data stream. Required.
                          type: string
                        documents:
                          description: A list of objects, or a template that gives one. Ids do for `delete`.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        documentsFile:
                          description: 'Instead, a file with one object a line: in the workspace, or an output.'
                          type: string
                        idField:
                          description: The field that holds a document's id. Unset, `_id`, or else `id`.
                          type: string
                        refresh:
                          description: 'Make what was written searchable before the task ends. Default: `false`.'
                          type: boolean
                        query:
                          description: 'For `search`: the query. Unset, every document matches.'
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        sort:
                          description: 'For `search`: the order.'
                          items:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        limit:
                          description: 'For `search`: only the first so many. Unset, all.'
                          maximum: 10000
                          minimum: 1
                          type: integer
                        saveTo:
                          description: 'For `search`: a file in the workspace to write the hits to.'
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Write, delete or search documents.
                    sql:
                      properties:
                        connection:
                          description: The Secret that says where the database is and how to log in. Required.
                          type: string
                        query:
                          description: One or more statements, separated by `;`. `:name` stands for a bind parameter. Required.
                          type: string
                        params:
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          description: The bind parameters.
                          type: object
                        rows:
                          description: A list of maps. A statement that binds their keys runs once for each.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        transaction:
                          description: 'Set to false for statements that cannot run in one, such as VACUUM. Default: `true`.'
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Run statements in PostgreSQL, MySQL or MariaDB. The rows are the output.
                    http:
                      properties:
                        url:
                          description: 'A whole URL, or a path below the connection''s. Values put in it are escaped. Default:
                            ``.'
                          type: string
                        connection:
                          description: A Secret with a base URL, a login, or both.
                          type: string
                        method:
                          description: Unset, it is POST if there is a body, and GET if not.
                          enum:
                          - GET
                          - POST
                          - PUT
                          - PATCH
                          - DELETE
                          - HEAD
                          - OPTIONS
                          type: string
                        headers:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: Request headers.
                          type: object
                        query:
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          description: Query parameters. A list repeats its key.
                          type: object
                        body:
                          description: Text is sent as it is, and anything else as JSON.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        expect:
                          description: The statuses that count as success. Unset, any from 200 to 299.
                          items:
                            type: integer
                          type: array
                        timeout:
                          description: 'How long the server may stay silent. Default: `1m`.'
                          x-kubernetes-int-or-string: true
                        saveTo:
                          description: A file in the workspace to write the reply to, whatever its size.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Make a request. The reply is the output.
                    notify:
                      properties:
                        connection:
                          description: The Secret that says where the message goes. Required.
                          type: string
                        title:
                          description: 'The subject or heading. Default: ``.'
                          x-kubernetes-preserve-unknown-fields: true
                        message:
                          description: Plain text. Required.
                          x-kubernetes-preserve-unknown-fields: true
                        to:
                          description: 'For e-mail: the recipients, instead of the connection''s.'
                          items:
                            type: string
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Send a message by e-mail, to Slack or to another service.
                    resource:
                      properties:
                        manifest:
                          description: The object, as for `kubectl create`. It needs no name. Required.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        succeeded:
                          description: An expression over the object, such as `status.phase == 'Done'`. A Job or Pod needs
                            none.
                          x-kubernetes-preserve-unknown-fields: true
                        failed:
                          description: An expression that is true once the object has failed.
                          x-kubernetes-preserve-unknown-fields: true
                        deleteWithRun:
                          description: Whether the object is deleted when the run is. Unset, only a Job or a Pod is.
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Create a Job or any other object, and wait for it to end.
                    waitFor:
                      properties:
                        time:
                          description: A date and time, or `06:30` for the first after the interval's end.
                          x-kubernetes-preserve-unknown-fields: true
                        delay:
                          description: Instead, how long to wait from when the task is ready.
                          x-kubernetes-int-or-string: true
                        pipeline:
                          description: Instead, another Pipeline whose run must have succeeded.
                          type: string
                        task:
                          description: Wait only for this task of that run.
                          type: string
                        logicalDate:
                          description: The date of that run. Unset, the same as this run's.
                          x-kubernetes-preserve-unknown-fields: true
                        ifFailed:
                          description: 'Whether to keep waiting for it to be put right. Default: `Wait`.'
                          enum:
                          - Wait
                          - Fail
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Wait for a time or for another pipeline, with no pod.
                    runPipeline:
                      properties:
                        pipeline:
                          description: The Pipeline to start a run of. Required.
                          type: string
                        logicalDate:
                          description: That run's logical date. Unset, it is given none.
                          x-kubernetes-preserve-unknown-fields: true
                        params:
                          additionalProperties:
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          description: That run's parameters.
                          type: object
                        wait:
                          description: 'End as that run does. If false, succeed once it is created. Default: `true`.'
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Start a run of another Pipeline, with no pod.
                    approval:
                      properties:
                        message:
                          description: 'What the approver is asked. Default: ``.'
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Wait for a person to approve, with no pod.
                    empty:
                      properties: {}
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: 'Do nothing, with no pod: a place to join or fan out. Write `{}`.'
                    latestOnly:
                      properties: {}
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Skip the tasks directly downstream unless this is the latest interval. Write `{}`.
                    group:
                      properties:
                        tasks:
                          description: The group's tasks, written like those of the Pipeline. Required.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          minItems: 1
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Run a graph of tasks. The output is the map of theirs.
                    name:
                      description: Any text, unique in the pipeline. Required.
                      maxLength: 250
                      minLength: 1
                      type: string
                    dependsOn:
                      description: The names of the upstream tasks.
                      items:
                        type: string
                      type: array
                    teardown:
                      properties:
                        of:
                          description: The tasks that set something up. Unset, it is for the whole run or group.
                          items:
                            type: string
                          type: array
                        needsSuccess:
                          description: 'Run only if one of those has succeeded, as in Airflow. Default: `false`.'
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: Clean up after other tasks however they end, also on cancel, timeout and deletion.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: Whether the Pipeline is valid, and where its schedule stands.
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
              error:
                properties:
                  message:
                    description: What fails.
                    type: string
                  since:
                    description: Since when every try has failed.
                    format: date-time
                    type: string
                type: object
                description: Set while an error keeps the controller from going on. The rest may then be out of date.
              conditions:
                description: '`Ready` if the definition is valid, `Stalled` if not.'
                items:
                  properties:
                    type:
                      description: '`Ready`, `Reconciling`, `Stalled` or, on a run, `Finished`.'
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, in a sentence.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                  type: object
                type: array
              taskCount:
                description: How many tasks the pipeline has.
                type: integer
              warnings:
                description: What is valid but probably not meant.
                items:
                  type: string
                type: array
              schedule:
                description: The schedule in short, with its base merged in.
                type: string
              paused:
                description: Whether the field or the annotation pauses the pipeline.
                type: boolean
              lastTick:
                description: When the latest scheduled run was due. It shows if the PipelineState has been deleted.
                format: date-time
                type: string
              nextRun:
                description: When the next scheduled run is due.
                format: date-time
                type: string
              nextLogicalDate:
                description: Its logical date.
                format: date-time
                type: string
              produces:
                description: The datasets that its tasks write.
                items:
                  type: string
                type: array
              needs:
                description: The datasets that its runs wait for.
                items:
                  type: string
                type: array
              triggeredBy:
                description: The datasets whose updates start its runs.
                items:
                  type: string
                type: array
              awaitedUpdates:
                description: Up to ten of those that keep a trigger waiting, each with anything that is wrong with it.
                items:
                  type: string
                type: array
              stale:
                description: The first 20 stretches whose inputs were written again since.
                items:
                  properties:
                    start:
                      description: The first instant of the interval.
                      format: date-time
                      type: string
                    end:
                      description: The instant that the next interval starts at.
                      format: date-time
                      type: string
                  type: object
                type: array
              packedStale:
                description: All of them, packed. `dagwright backfill` reads this.
                type: string
              passedOver:
                description: Intervals that got no run just before the latest, as catchup is off. Counted up to 10,000.
                type: integer
            type: object
            x-kubernetes-map-type: atomic
            default:
              observedGeneration: -1
