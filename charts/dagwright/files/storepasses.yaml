# Made from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storepasses.dagwright.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: dagwright.dev
  scope: Namespaced
  names:
    kind: StorePass
    plural: storepasses
    singular: storepass
    shortNames:
    - dwpass
    categories: []
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Expires
      type: string
      jsonPath: .spec.expiresAt
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Lets whoever can read it read what the store has of this namespace. Only the store writes it.
        required:
        - spec
        properties:
          spec:
            description: Lets whoever can read it read what the store has of this namespace. Only the store writes it.
            properties:
              proxy:
                description: The path at which the API server passes requests on to the store.
                type: string
              token:
                description: What to send in the header `Dagwright-Pass`.
                type: string
              expiresAt:
                description: When the token stops working. The store renews it well before.
                format: date-time
                type: string
            type: object
