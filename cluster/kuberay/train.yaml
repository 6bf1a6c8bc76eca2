# Trains on 2 GPUs. Needs KubeRay 1.7, the claims of storage.yaml, and your image in place of example.com's.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: pccore-train
spec:
  entrypoint: >-
    pccore job run --retries 3 --
    train /shared/train.zarr --out /shared/runs/hclt --states 128 --rounds 2 --workers 2 --device cuda
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "120"
  backoffLimit: 3  # If the head is lost, a new cluster goes on from the checkpoint.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 120  # For Prometheus to see that it finished.
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # It keeps the driver, and no worker. Put it on a machine that is not taken away.
      template:
        spec:
          securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          containers:
            - name: head
              image: &image example.com/pccore:0.1.0
              resources:
                limits: {cpu: "8", memory: 16Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
                - {name: memory, mountPath: /dev/shm}
          volumes: &volumes
            - {name: shared, persistentVolumeClaim: {claimName: pccore-shared}}
            - {name: memory, emptyDir: {medium: Memory}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: 1}
                volumeMounts: *mounts
            volumes: *volumes
