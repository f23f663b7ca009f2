# Made from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pipelinestates.dagwright.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: dagwright.dev
  scope: Namespaced
  names:
    kind: PipelineState
    plural: pipelinestates
    singular: pipelinestate
    shortNames:
    - dws
    categories:
    - dagwright
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Last tick
      type: string
      jsonPath: .spec.position.lastTick
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A pipeline's place in its schedule, and how each date went. Only the controller and `cut-over` write
          it.
        required:
        - spec
        properties:
          spec:
            description: A pipeline's place in its schedule, and how each date went. Only the controller and `cut-over` write
              it.
            properties:
              position:
                properties:
                  schedule:
                    description: The schedule that this position was reached under.
                    type: string
                  lastTick:
                    description: When the latest scheduled run was due.
                    format: date-time
                    type: string
                  nextTick:
                    description: When the next one is due.
                    format: date-time
                    type: string
                  editedAt:
                    description: When the schedule changed, until the first run after that.
                    format: date-time
                    type: string
                  passedOver:
                    description: Intervals that got no run just before the latest, as catchup is off.
                    type: integer
                type: object
                description: The place in the schedule.
              outcomes:
                description: Past outcomes, oldest first.
                items:
                  properties:
                    start:
                      description: The first logical date of a stretch of runs that ended alike.
                      format: date-time
                      type: string
                    end:
                      description: The first logical date after it.
                      format: date-time
                      type: string
                    phase:
                      description: How they ended.
                      enum:
                      - Succeeded
                      - Failed
                      - Cancelled
                      - Unfinished
                      type: string
                    tasks:
                      additionalProperties:
                        enum:
                        - Waiting
                        - Pending
                        - Running
                        - Succeeded
                        - Failed
                        - Skipped
                        - UpstreamFailed
                        - Cancelled
                        type: string
                      description: The tasks that did not succeed. Unset if none ran.
                      type: object
                    had:
                      description: The tasks that the runs had, as positions in `taskNames`, like `0-9`.
                      type: string
                    onlyToreDown:
                      description: Whether every task was skipped but the teardowns.
                      type: boolean
                    children:
                      properties:
                        parentUid:
                          description: The UID of the run that started them.
                          type: string
                        failed:
                          description: Those that did not succeed.
                          items:
                            properties:
                              task:
                                description: The parent's task that started them.
                                type: string
                              positions:
                                description: Their positions in its `forEach`, like `0-99,101`. With no `forEach`, `0`.
                                type: string
                              cancelled:
                                description: Whether they were cancelled.
                                type: boolean
                              tasks:
                                additionalProperties:
                                  enum:
                                  - Waiting
                                  - Pending
                                  - Running
                                  - Succeeded
                                  - Failed
                                  - Skipped
                                  - UpstreamFailed
                                  - Cancelled
                                  type: string
                                description: Their tasks that did not succeed. Unset if none ran.
                                type: object
                            type: object
                          type: array
                        pending:
                          additionalProperties:
                            type: string
                          description: The positions of those still to come, by the parent's task.
                          type: object
                        tasks:
                          additionalProperties:
                            enum:
                            - Waiting
                            - Pending
                            - Running
                            - Succeeded
                            - Failed
                            - Skipped
                            - UpstreamFailed
                            - Cancelled
                            type: string
                          description: The tasks that did not succeed in children that did.
                          type: object
                      type: object
                      description: The children of one run for this date, until all succeed.
                  type: object
                type: array
              horizon:
                description: Outcomes before this are unknown.
                format: date-time
                type: string
              taskNames:
                description: The names of the tasks that past runs had.
                items:
                  type: string
                type: array
              endedChildren:
                description: The child runs that ended lately, newest first.
                items:
                  properties:
                    key:
                      description: A digest of the parent's UID, its task and the logical date.
                      type: string
                    positions:
                      description: The positions of the children that have ended.
                      type: string
                    latest:
                      description: A digest of the latest ending, so that it is recorded only once.
                      type: string
                  type: object
                type: array
              inputs:
                description: The versions of the datasets that past runs were made from.
                items:
                  properties:
                    dataset:
                      description: The dataset, as `needs` names it.
                      type: string
                    offset:
                      description: Its offset in seconds.
                      type: integer
                    versions:
                      description: One more than each interval's version when it was read, packed.
                      type: string
                    tried:
                      description: The same for runs that have not succeeded, which get no second rerun.
                      type: string
                  type: object
                type: array
              reruns:
                description: How often stale intervals have been given a run.
                type: integer
              triggers:
                additionalProperties:
                  properties:
                    versions:
                      additionalProperties:
                        type: integer
                      description: The version of each dataset that the latest run was started by.
                      type: object
                    ids:
                      description: The events that have started a run, oldest first.
                      items:
                        properties:
                          until:
                            description: When they are forgotten.
                            format: date-time
                            type: string
                          digests:
                            description: A digest of each, separated by spaces.
                            type: string
                        type: object
                      type: array
                    listed:
                      description: The digests of those that a poll still lists, which are never forgotten.
                      type: string
                    cursor:
                      description: What a poll's next check is given, as JSON text.
                      type: string
                    checks:
                      description: How many of its checks have been dealt with.
                      type: integer
                    checkedAt:
                      description: When the latest of them was made.
                      format: date-time
                      type: string
                    trouble:
                      description: What was wrong with that check.
                      type: string
                  type: object
                description: What each trigger has started a run for.
                type: object
              tasks:
                additionalProperties:
                  properties:
                    seconds:
                      description: How long it worked when it last succeeded.
                      type: number
                    startSeconds:
                      description: How long its pod took to start.
                      type: number
                    memory:
                      description: The bytes that it succeeded with, if `onOutOfMemory` raised them.
                      type: integer
                    raisedFrom:
                      description: A digest of the `resources` that those were raised from.
                      type: string
                  type: object
                description: How long tasks took, and how much memory they needed.
                type: object
              pastRuns:
                description: The latest runs of an imported DAG, by logical date.
                items:
                  properties:
                    name:
                      description: The run's name, or its id in Airflow.
                      type: string
                    trigger:
                      enum:
                      - Manual
                      - Schedule
                      - Backfill
                      - Pipeline
                      - Stale
                      - Dataset
                      - Webhook
                      - Poll
                      type: string
                      description: What made it.
                    phase:
                      enum:
                      - Queued
                      - Running
                      - Succeeded
                      - Failed
                      - Cancelled
                      type: string
                      description: How it ended.
                    logicalDate:
                      description: The date that it was for.
                      format: date-time
                      type: string
                    dataInterval:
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
                      description: The span of time that it covered.
                    startedAt:
                      description: When it started.
                      format: date-time
                      type: string
                    finishedAt:
                      description: When it ended.
                      format: date-time
                      type: string
                  type: object
                type: array
              remembered:
                additionalProperties:
                  items:
                    properties:
                      value:
                        description: The task's output, as JSON text.
                        type: string
                      run:
                        description: A digest of its run's UID.
                        type: string
                      date:
                        description: That run's logical date, if it was given one.
                        format: date-time
                        type: string
                      asOf:
                        description: The end of its interval, or when a run with no date saved it.
                        format: date-time
                        type: string
                    type: object
                  type: array
                description: The values of each name in `state`, oldest first.
                type: object
            type: object
