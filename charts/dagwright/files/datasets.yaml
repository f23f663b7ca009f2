# Made from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datasets.dagwright.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: dagwright.dev
  scope: Namespaced
  names:
    kind: Dataset
    plural: datasets
    singular: dataset
    shortNames:
    - dwd
    categories:
    - dagwright
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Coverage
      type: string
      jsonPath: .status.coverage
    - name: Last update
      type: date
      jsonPath: .status.lastUpdate
    - name: Freshness
      type: string
      jsonPath: .status.freshness
    - name: Stale from
      type: string
      jsonPath: .status.stale[0].start
    - name: Version
      type: integer
      jsonPath: .status.version
      priority: 1
    - name: Producers
      type: string
      jsonPath: .status.producers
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
        description: Data that pipelines produce and need, by the intervals of time that it covers.
        required:
        - spec
        properties:
          spec:
            description: Data that pipelines produce and need, by the intervals of time that it covers.
            properties:
              description:
                description: What the data is.
                type: string
              uri:
                description: Where it is, for people to read.
                type: string
              freshWithin:
                description: It is overdue if its newest data has had no update for this long.
                x-kubernetes-int-or-string: true
              sharedWith:
                description: The namespaces whose pipelines may need it.
                items:
                  type: string
                type: array
              timeZone:
                description: 'The IANA zone of the dates in `updates` that have no offset. Default: `UTC`.'
                type: string
              updates:
                additionalProperties:
                  properties:
                    from:
                      description: The first instant that was written.
                      type: string
                    to:
                      description: The instant at which that ends. A date alone includes its whole day.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: What a producer outside has written, each under an id of your choice. Each counts once.
                maxProperties: 200
                type: object
            type: object
            x-kubernetes-preserve-unknown-fields: true
            default: {}
          status:
            description: What the dataset covers, about a second behind. The controller does not decide from this.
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
                description: '`Ready` if the spec is valid, and `Fresh` unless overdue.'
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
              producers:
                description: The Pipelines that produce it.
                items:
                  type: string
                type: array
              coverage:
                description: The time that it covers, in short.
                type: string
              covered:
                description: The latest 20 stretches of that time.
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
              version:
                description: How many updates it has had.
                type: integer
              lastUpdate:
                description: When the latest was.
                format: date-time
                type: string
              updatedBy:
                description: The run that made it, or `update/ID`.
                type: string
              freshness:
                description: Set if there is a `freshWithin`.
                enum:
                - Fresh
                - Overdue
                type: string
              freshUntil:
                description: When it becomes overdue.
                format: date-time
                type: string
              updates:
                additionalProperties:
                  type: string
                description: The answer to each of `spec.updates`, by its id.
                type: object
            type: object
            x-kubernetes-map-type: atomic
            default:
              observedGeneration: -1
