# Made from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pipelineruns.dagwright.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: dagwright.dev
  scope: Namespaced
  names:
    kind: PipelineRun
    plural: pipelineruns
    singular: pipelinerun
    shortNames:
    - dwr
    categories:
    - dagwright
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Pipeline
      type: string
      jsonPath: .spec.pipeline
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Tasks
      type: string
      jsonPath: .status.progress
    - name: Date
      type: string
      jsonPath: .status.logicalDate
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Finished
      type: string
      jsonPath: .status.finishedAt
      priority: 1
    - name: Approvals
      type: integer
      jsonPath: .status.approvals
      priority: 1
    - name: Late
      type: boolean
      jsonPath: .status.late
      priority: 1
    - name: Late task
      type: string
      jsonPath: .status.lateTasks[0]
      priority: 1
    - name: Stuck
      type: string
      jsonPath: .status.stuck
      priority: 1
    - name: Failing
      type: string
      jsonPath: .status.failing
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Error
      type: string
      jsonPath: .status.error.message
    schema:
      openAPIV3Schema:
        type: object
        description: One execution of a Pipeline.
        required:
        - spec
        properties:
          spec:
            description: One execution of a Pipeline.
            properties:
              pipeline:
                description: The name of a Pipeline in the same namespace. Required.
                type: string
              logicalDate:
                description: The date that the run is for, such as `2025-01-05`. Unset, it is when the run was created.
                type: string
              params:
                description: Values for the Pipeline's parameters.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              by:
                description: Who triggers the run, as `kubectl auth whoami` gives the name. The chart's admission policy refuses
                  any other.
                maxLength: 512
                minLength: 1
                type: string
              comment:
                description: Why, for the record.
                maxLength: 300
                type: string
              requests:
                description: What is asked of the run. Add to it.
                items:
                  properties:
                    id:
                      description: Unique in the run. Status answers each id once. Required.
                      maxLength: 63
                      minLength: 1
                      type: string
                    action:
                      description: What to do. Required.
                      enum:
                      - Cancel
                      - Clear
                      - Mark
                      - Approve
                      - Reject
                      type: string
                    task:
                      description: A task's path, such as `customer[3].load`. Unset, `Clear` and `Mark` are for the whole
                        run.
                      type: string
                    downstream:
                      description: 'For `Clear`: also everything downstream of the task. Default: `false`.'
                      type: boolean
                    failed:
                      description: 'For `Clear`: only tasks that failed, or could not run for a failure. Default: `false`.'
                      type: boolean
                    latest:
                      description: 'For `Clear`: go on with the Pipeline as it is now, not as it was pinned. Default: `false`.'
                      type: boolean
                    all:
                      description: 'For `Approve` and `Reject`: answer everything that is asking within the task. Default:
                        `false`.'
                      type: boolean
                    phase:
                      description: 'For `Mark`: what to mark it as.'
                      enum:
                      - Succeeded
                      - Failed
                      type: string
                    runUid:
                      description: 'For `Mark`, `Approve` and `Reject`: the run''s UID, which whoever creates a run cannot
                        know.'
                      type: string
                    by:
                      description: Who asks, as `kubectl auth whoami` gives the name. The chart's admission policy refuses
                        any other.
                      maxLength: 512
                      minLength: 1
                      type: string
                    comment:
                      description: Why, for the record.
                      maxLength: 300
                      type: string
                    previewed:
                      description: A digest of a preview. The request is refused if it would now do otherwise.
                      maxLength: 63
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 200
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
            required:
            - pipeline
            x-kubernetes-validations:
            - rule: 'has(self.pipeline) ? has(oldSelf.pipeline) && self.pipeline == oldSelf.pipeline : !has(oldSelf.pipeline)'
              message: spec.pipeline cannot change; create another
            - rule: 'has(self.logicalDate) ? has(oldSelf.logicalDate) && self.logicalDate == oldSelf.logicalDate : !has(oldSelf.logicalDate)'
              message: spec.logicalDate cannot change; create another
            - rule: 'has(self.params) ? has(oldSelf.params) && self.params == oldSelf.params : !has(oldSelf.params)'
              message: spec.params cannot change; create another
            - rule: 'has(self.by) ? has(oldSelf.by) && self.by == oldSelf.by : !has(oldSelf.by)'
              message: spec.by cannot change; create another
            - rule: 'has(self.comment) ? has(oldSelf.comment) && self.comment == oldSelf.comment : !has(oldSelf.comment)'
              message: spec.comment cannot change; create another
          status:
            description: How the run is going.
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
                description: '`Ready` once the run has succeeded, `Finished` once it has ended either way.'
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
              uid:
                description: The UID of the run that this status was written for.
                type: string
              phase:
                enum:
                - Queued
                - Running
                - Succeeded
                - Failed
                - Cancelled
                type: string
                description: Where the run stands.
              reason:
                description: Why, in one word.
                type: string
              message:
                description: Why, in a sentence.
                type: string
              cause:
                description: The path of the task that the message is about.
                type: string
              waitsFor:
                properties:
                  pipeline:
                    description: A Pipeline that is missing, or whose run is waited for.
                    type: string
                  date:
                    description: The logical date of that run.
                    format: date-time
                    type: string
                  dataset:
                    description: A dataset. `date` is then the first instant that it lacks.
                    type: string
                  run:
                    description: A PipelineRun.
                    type: string
                  task:
                    description: A task.
                    type: string
                  preparation:
                    description: The run's code, or one of its environments.
                    type: string
                  pool:
                    description: A Pool.
                    type: string
                  configMap:
                    description: A ConfigMap that is missing.
                    type: string
                  secret:
                    description: A Secret that is missing.
                    type: string
                  quota:
                    description: A ResourceQuota that is used up.
                    type: string
                  isMissing:
                    description: Whether that Pipeline does not exist, or nothing produces that dataset.
                    type: boolean
                type: object
                description: What a queued run waits for.
              progress:
                description: Tasks that have ended, out of all.
                type: string
              approvals:
                description: How many tasks and items wait for approval.
                type: integer
              stuck:
                description: What may not go on without help, or a teardown that has failed.
                type: string
              failing:
                description: The first task that has failed for good, while the run goes on.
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
                description: What made the run.
              logicalDate:
                description: The date that the run is for.
                format: date-time
                type: string
              standsUntil:
                description: The next logical date, if this run's outcome is remembered as that of its own.
                format: date-time
                type: string
              previousSuccess:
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
                description: The latest earlier interval that had succeeded.
              pastRuns:
                description: 'For an imported DAG: the run before this one, and the latest earlier one that succeeded.'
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
                description: The span of time that the run covers.
              startedAt:
                description: When the run started.
                format: date-time
                type: string
              finishedAt:
                description: When it ended.
                format: date-time
                type: string
              seconds:
                description: How long it had run, with all reruns, when it last stopped.
                type: number
              waits:
                description: Its longest waits in the queue.
                items:
                  properties:
                    reason:
                      description: What was waited for, in one word.
                      type: string
                    since:
                      description: When that began.
                      format: date-time
                      type: string
                    until:
                      description: When it ended.
                      format: date-time
                      type: string
                  type: object
                type: array
              stopping:
                properties:
                  reason:
                    description: Why, in one word.
                    type: string
                  message:
                    description: Why, in a sentence.
                    type: string
                  since:
                    description: When this was decided.
                    format: date-time
                    type: string
                type: object
                description: Set once the run is being stopped.
              revision:
                description: The ConfigMap that pins the definition, files and variables.
                type: string
              params:
                description: The parameters with their defaults, as JSON text.
                type: string
              tasks:
                type: object
                description: Each task by name, and those of a group by `GROUP.TASK`, but see `packedTasks`.
                x-kubernetes-preserve-unknown-fields: true
              packedTasks:
                description: The tasks of a large run that `tasks` leaves out, compressed. `dagwright get` reads them.
                items:
                  type: string
                type: array
              items:
                description: Live and failed items of `forEach` tasks by `POSITION/TASK`, and their tasks by path, such as
                  `customer[3].load`. Each has the fields of a task.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              callbacks:
                description: Callbacks that have fired, by `EVENT/NUMBER/TASK`, with the fields of a task.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              preparations:
                description: The pods that fetch `@code` and build each `@environment-...`, with the fields of a task.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              code:
                properties:
                  commit:
                    description: The commit that the ref named when the run started.
                    type: string
                  key:
                    description: Where the store has its files.
                    type: string
                  lock:
                    description: The hash of its lock, with all that this includes.
                    type: string
                  unpinned:
                    description: Whether the lock leaves the version of a requirement open.
                    type: boolean
                type: object
                description: The commit of `spec.code` that the run has pinned.
              earlierCommits:
                description: The last ten that it had pinned before a `clear --latest`.
                items:
                  type: string
                type: array
              reopened:
                description: How often a clear or a mark has made the run go on after it had ended.
                type: integer
              attemptsBefore:
                description: Tasks that a newer definition adds number their attempts on from this.
                type: integer
              onlyToreDown:
                description: Whether it ended with every task skipped but its teardowns.
                type: boolean
              late:
                description: Whether the run's `lateAfter` passed before it ended.
                type: boolean
              lateTasks:
                description: The tasks whose own did.
                items:
                  type: string
                type: array
              workspace:
                description: The PersistentVolumeClaim of the run's workspace.
                type: string
              workspaceExpiry:
                properties:
                  keptUntil:
                    description: From then on it gives way to a quota.
                    format: date-time
                    type: string
                  freeAt:
                    description: When it is freed in any case, if the run has succeeded.
                    format: date-time
                    type: string
                type: object
                description: How long the workspace of a run that has ended stays. Unset, as long as the run.
              outdatedWorkspace:
                description: That claim, if the definition now asks for another.
                type: string
              workspaceFreedAt:
                description: When it was freed, until a clear needs a new one.
                format: date-time
                type: string
              freedWorkspaces:
                description: The latest claims of the run that were freed.
                items:
                  type: string
                type: array
              waitingSince:
                description: Since when the run has waited for its datasets.
                format: date-time
                type: string
              reads:
                description: The datasets that it needed, as they were when it started.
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
                  type: object
                type: array
              writes:
                additionalProperties:
                  properties:
                    isActive:
                      description: Whether a task that produces it is under way.
                      type: boolean
                    isOpen:
                      description: Whether one has begun, and they have not all passed since.
                      type: boolean
                    succeeded:
                      description: Those whose success has been counted.
                      items:
                        type: string
                      type: array
                  type: object
                description: How far it is with each dataset that it produces.
                type: object
              changes:
                description: How many changes it has made to those.
                type: integer
              outbox:
                description: The changes that the datasets may not have yet.
                items:
                  properties:
                    number:
                      description: Its place among the run's changes, from 1.
                      type: integer
                    dataset:
                      description: The dataset.
                      type: string
                    isWritten:
                      description: Whether the writing has succeeded. If not, it has begun.
                      type: boolean
                    at:
                      description: When that was.
                      format: date-time
                      type: string
                    interval:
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
                      description: The time that is written, if the run covers any.
                  type: object
                type: array
              state:
                additionalProperties:
                  properties:
                    value:
                      description: The value, as JSON text.
                      type: string
                    follows:
                      description: The entry that this run's own would follow. Unset, the run does not move the value.
                      type: string
                  type: object
                description: What earlier runs have remembered, as this one reads it.
                type: object
              requests:
                additionalProperties:
                  type: string
                description: The answer to each request, by its id.
                type: object
              timeline:
                description: Who triggered the run, and who has asked what of it since.
                items:
                  properties:
                    action:
                      description: '`Trigger`, or the action of a request.'
                      type: string
                    at:
                      description: When the run was created, or the request answered.
                      format: date-time
                      type: string
                    id:
                      description: The id of the request.
                      type: string
                    by:
                      description: Who did it, if they gave their name.
                      type: string
                    comment:
                      description: Why.
                      type: string
                    answer:
                      description: What came of the request.
                      type: string
                    latest:
                      description: Whether it moved the run to the Pipeline as it was then.
                      type: boolean
                  type: object
                type: array
            type: object
            x-kubernetes-map-type: atomic
            default:
              observedGeneration: -1
    selectableFields:
    - jsonPath: .status.phase
