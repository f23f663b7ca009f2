# Made from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pools.dagwright.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: dagwright.dev
  scope: Namespaced
  names:
    kind: Pool
    plural: pools
    singular: pool
    shortNames:
    - dwpool
    categories:
    - dagwright
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Slots
      type: integer
      jsonPath: .spec.slots
    - name: Used
      type: integer
      jsonPath: .status.used
    - name: Waiting
      type: integer
      jsonPath: .status.waiting
    - name: Rate
      type: string
      jsonPath: .spec.rate
    - name: Started
      type: integer
      jsonPath: .status.started
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Error
      type: string
      jsonPath: .status.error.message
    schema:
      openAPIV3Schema:
        type: object
        description: 'A limit on the tasks of a namespace that name it: how many have a pod at once, and how often they start.'
        required:
        - spec
        properties:
          spec:
            description: 'A limit on the tasks of a namespace that name it: how many have a pod at once, and how often they
              start.'
            properties:
              slots:
                description: How many have a pod at once. Zero holds them all back.
                minimum: 0
                type: integer
              rate:
                description: How many attempts start in any window of that length, such as `100/1m`.
                x-kubernetes-preserve-unknown-fields: true
              description:
                description: What the pool protects.
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: How the pool is used, about a second behind. A controller that takes over reads only `starts` and
              `granted`.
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
                description: '`Ready` if the spec is valid.'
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
              used:
                description: Slots in use.
                type: integer
              waiting:
                description: Tasks that wait only for the pool.
                type: integer
              holders:
                description: The first runs that hold slots.
                items:
                  type: string
                type: array
              started:
                description: The attempts that count against `rate` now.
                type: integer
              starts:
                description: When those started, rounded up.
                items:
                  properties:
                    by:
                      description: They had started by then.
                      format: date-time
                      type: string
                    count:
                      description: How many.
                      type: integer
                  type: object
                type: array
              granted:
                description: How many more may have started since this was written.
                type: integer
            type: object
            x-kubernetes-map-type: atomic
            default:
              observedGeneration: -1
