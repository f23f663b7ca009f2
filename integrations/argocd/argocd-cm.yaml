# Health checks and actions, to merge into Argo CD's own ConfigMap:
#   kubectl -n argocd patch configmap argocd-cm --patch-file integrations/argocd/argocd-cm.yaml
# Argo CD gives these scripts no string library.
data:
  resource.customizations.health.dagwright.dev_Pipeline: &health |
    local status = obj.status or {}
    if status.error ~= nil then
      return {status = "Degraded", message = status.error.message}
    end
    if status.observedGeneration ~= obj.metadata.generation or status.conditions == nil then
      return {status = "Progressing", message = "waiting for the controller"}
    end
    if status.freshness == "Overdue" then
      return {status = "Degraded", message = status.conditions[1].message}
    end
    local health = {status = "Progressing"}
    for _, condition in ipairs(status.conditions) do
      health.message = condition.message
      if condition.status == "True" and condition.type == "Stalled" then
        return {status = "Degraded", message = condition.message}
      end
      -- A paused Pipeline is healthy too: Suspended would hold up later sync waves.
      if condition.status == "True" and condition.type == "Ready" then
        return {status = "Healthy", message = condition.message}
      end
    end
    return health
  resource.customizations.health.dagwright.dev_PipelineRun: *health
  resource.customizations.health.dagwright.dev_Backfill: *health
  resource.customizations.health.dagwright.dev_Pool: *health
  resource.customizations.health.dagwright.dev_Dataset: *health

  resource.customizations.actions.dagwright.dev_Pipeline: |
    discovery.lua: |
      local paused = obj.status ~= nil and obj.status.paused == true
      return {
        trigger = {},
        pause = {disabled = paused},
        resume = {disabled = not paused or obj.spec.paused == true},
      }
    definitions:
      - name: trigger
        action.lua: |
          local os = require("os")
          local run = {
            apiVersion = obj.apiVersion,
            kind = "PipelineRun",
            metadata = {
              name = obj.metadata.name .. "-manual-" .. os.date("!%Y%m%d-%H%M%S"),
              namespace = obj.metadata.namespace,
              labels = {["dagwright.dev/trigger"] = "manual"},
            },
            spec = {pipeline = obj.metadata.name},
          }
          return {{operation = "create", resource = run}}
      - name: pause
        action.lua: |
          obj.metadata.annotations = obj.metadata.annotations or {}
          obj.metadata.annotations["dagwright.dev/paused"] = "true"
          return obj
      - name: resume
        action.lua: |
          -- Not nil: some versions of Argo CD put back a map that a script has emptied.
          obj.metadata.annotations = obj.metadata.annotations or {}
          obj.metadata.annotations["dagwright.dev/paused"] = "false"
          return obj
