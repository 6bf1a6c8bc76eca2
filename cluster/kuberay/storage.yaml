# Data and runs, and the cache of language models. Add a storageClassName whose volumes many nodes can mount.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pccore-shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pccore-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
