# Made from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datasetstates.dagwright.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: dagwright.dev
  scope: Namespaced
  names:
    kind: DatasetState
    plural: datasetstates
    singular: datasetstate
    shortNames:
    - dwds
    categories:
    - dagwright
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Updates
      type: integer
      jsonPath: .spec.updates
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: The intervals that a dataset covers, and their versions. Only the controller writes it.
        required:
        - spec
        properties:
          spec:
            description: The intervals that a dataset covers, and their versions. Only the controller writes it.
            properties:
              origin:
                description: When this was made, in seconds. Versions count on from it, so a new state repeats none.
                type: integer
              updates:
                description: How many updates there have been.
                type: integer
              updatedAt:
                description: When the latest was.
                format: date-time
                type: string
              updatedBy:
                description: The run that made it, or `update/ID`.
                type: string
              refreshedAt:
                description: When the latest was that was not for older intervals.
                format: date-time
                type: string
              versions:
                description: The version of each interval that was ever begun, packed.
                type: string
              firstVersion:
                description: The version that an interval gets when it is first begun.
                type: integer
              producers:
                additionalProperties:
                  properties:
                    owes:
                      description: The time that its schedule is to cover, packed.
                      type: string
                    covered:
                      description: The time that it has written, packed.
                      type: string
                    unfinished:
                      description: The time that it has begun to write with no success, packed.
                      type: string
                    goneSince:
                      description: Since when its Pipeline has been missing.
                      format: date-time
                      type: string
                  type: object
                description: What each Pipeline that produces it has written.
                type: object
              former:
                additionalProperties:
                  properties:
                    owes:
                      description: The time that its schedule is to cover, packed.
                      type: string
                    covered:
                      description: The time that it has written, packed.
                      type: string
                    unfinished:
                      description: The time that it has begun to write with no success, packed.
                      type: string
                    goneSince:
                      description: Since when its Pipeline has been missing.
                      format: date-time
                      type: string
                  type: object
                description: The same for up to four that have stopped.
                type: object
              others:
                description: What producers outside and earlier ones have written, packed.
                type: string
              published:
                description: The latest runs that wrote here, oldest first.
                items:
                  properties:
                    run:
                      description: A digest of the run's UID.
                      type: string
                    number:
                      description: The number of the last change that was taken from it.
                      type: integer
                  type: object
                type: array
              answered:
                description: 'The latest updates from outside, oldest first: a digest of each, a space, and its answer.'
                items:
                  type: string
                type: array
            type: object
