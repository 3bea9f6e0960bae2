# All that Muster may do in a cluster. On EKS, the access entry of the function's role puts it in the group muster.
# Elsewhere, give it a certificate whose organisation is muster, or add a service account to the binding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  # A pod is deleted only if it is still there at its drain's deadline.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Optional: tells the volumes of pods that stay on a drained node from those that the drain waits for.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: muster
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: muster
