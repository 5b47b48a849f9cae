# All that a keeper may do, in a namespace that holds nothing but its nodes.
apiVersion: v1
kind: Namespace
metadata: {name: tidegate}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: keeper, namespace: tidegate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: keeper, namespace: tidegate}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: keeper, namespace: tidegate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keeper}
subjects:
  - {kind: ServiceAccount, name: keeper, namespace: tidegate}
