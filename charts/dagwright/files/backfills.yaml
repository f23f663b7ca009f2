# Made from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backfills.dagwright.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: dagwright.dev
  scope: Namespaced
  names:
    kind: Backfill
    plural: backfills
    singular: backfill
    shortNames:
    - dwb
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
    - name: From
      type: string
      jsonPath: .spec.from
    - name: To
      type: string
      jsonPath: .spec.to
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Progress
      type: string
      jsonPath: .status.progress
    - name: By
      type: string
      jsonPath: .spec.by
      priority: 1
    - name: Stalled
      type: string
      jsonPath: .status.conditions[?(@.type=="Stalled")].status
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
    - name: Error
      type: string
      jsonPath: .status.error.message
    schema:
      openAPIV3Schema:
        type: object
        description: One run for each interval of a Pipeline's schedule in a range of dates, oldest first.
        required:
        - spec
        properties:
          spec:
            description: One run for each interval of a Pipeline's schedule in a range of dates, oldest first.
            properties:
              pipeline:
                description: The name of a Pipeline that has a schedule. Required.
                type: string
              from:
                description: The earliest logical date. Required.
                type: string
              to:
                description: The latest logical date. A date alone includes its whole day. Required.
                type: string
              maxActiveRuns:
                description: How many runs at once. Unset, as in the Pipeline.
                minimum: 1
                type: integer
              rerun:
                description: 'Which dates run: those that never did, also those that failed, only the stale ones, or all.
                  Default: `Missing`.'
                enum:
                - Missing
                - Failed
                - Stale
                - All
                type: string
              params:
                description: Values for the Pipeline's parameters.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              cancel:
                description: 'Set it to start no more runs and to stop those that are active. Default: `false`.'
                type: boolean
              by:
                description: Who starts the backfill, as `kubectl auth whoami` gives the name. The chart's admission policy
                  refuses any other.
                maxLength: 512
                minLength: 1
                type: string
              comment:
                description: Why, for the record.
                maxLength: 300
                type: string
              cancelledBy:
                description: Who cancels it, as `kubectl auth whoami` gives the name. The chart's admission policy refuses
                  any other.
                maxLength: 512
                minLength: 1
                type: string
              cancelComment:
                description: Why it is cancelled.
                maxLength: 300
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
            required:
            - pipeline
            x-kubernetes-validations:
            - rule: 'has(self.pipeline) ? has(oldSelf.pipeline) && self.pipeline == oldSelf.pipeline : !has(oldSelf.pipeline)'
              message: spec.pipeline cannot change; create another
            - rule: 'has(self.from) ? has(oldSelf.from) && self.from == oldSelf.from : !has(oldSelf.from)'
              message: spec.from cannot change; create another
            - rule: 'has(self.to) ? has(oldSelf.to) && self.to == oldSelf.to : !has(oldSelf.to)'
              message: spec.to cannot change; create another
            - rule: 'has(self.rerun) ? has(oldSelf.rerun) && self.rerun == oldSelf.rerun : !has(oldSelf.rerun)'
              message: spec.rerun cannot change; create another
            - rule: 'has(self.params) ? has(oldSelf.params) && self.params == oldSelf.params : !has(oldSelf.params)'
              message: spec.params cannot change; create another
            - rule: 'has(self.by) ? has(oldSelf.by) && self.by == oldSelf.by : !has(oldSelf.by)'
              message: spec.by cannot change; create another
            - rule: 'has(self.comment) ? has(oldSelf.comment) && self.comment == oldSelf.comment : !has(oldSelf.comment)'
              message: spec.comment cannot change; create another
            - rule: '!(has(oldSelf.cancel) && oldSelf.cancel) || (has(self.cancel) && self.cancel)'
              message: a cancelled backfill cannot be resumed; create another
          status:
            description: How the backfill is going.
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
                description: '`Ready` once every run has succeeded, `Finished` once ended.'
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
              phase:
                enum:
                - Queued
                - Running
                - Succeeded
                - Failed
                - Cancelled
                type: string
                description: Where the backfill stands.
              reason:
                description: Why, in one word.
                type: string
              message:
                description: Why, in a sentence.
                type: string
              progress:
                description: Intervals dealt with, out of all.
                type: string
              total:
                description: How many intervals the range has.
                type: integer
              succeeded:
                description: Runs that succeeded.
                type: integer
              failed:
                description: Runs that failed or were deleted.
                type: integer
              cancelled:
                description: Runs that were cancelled.
                type: integer
              passedOver:
                additionalProperties:
                  type: integer
                description: Intervals that `rerun` left alone, by how they had gone.
                type: object
              active:
                description: The runs that have not ended.
                items:
                  type: string
                type: array
              nextDate:
                description: The next logical date to deal with, while there is one.
                format: date-time
                type: string
              lastDate:
                description: No logical date later than this is dealt with.
                format: date-time
                type: string
              cancelledAt:
                description: When the controller saw that it was cancelled.
                format: date-time
                type: string
              finishedAt:
                description: When the backfill ended.
                format: date-time
                type: string
            type: object
            x-kubernetes-map-type: atomic
            default:
              observedGeneration: -1
