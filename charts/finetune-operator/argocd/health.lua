-- Argo CD's health check of a FineTuneJob. In argocd-cm it has no string or math library.
local status = obj.status or {}
if status.phase == nil or status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the operator to read this spec." }
end

local health = { Succeeded = "Healthy", Failed = "Degraded", Suspended = "Suspended" }
return { status = health[status.phase] or "Progressing", message = status.reason .. ": " .. status.message }
