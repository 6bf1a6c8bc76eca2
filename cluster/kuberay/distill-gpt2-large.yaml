# The thesis's distillation of gpt2-large, on 8 GPUs: 4,096 states, clustered from 500,000 sequences, then 40 epochs
# of 200,000 fresh ones. Needs KubeRay 1.7, the claims of storage.yaml, and your image in place of example.com's.
# The published scores need a model that is adapted to CommonGen first: give that folder as --lm.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: pccore-distill
spec:
  entrypoint: >-
    bash -c 'pccore job run --retries 3 --
    language sample --lm openai-community/gpt2-large --count 500000 --hidden 500000 --length 32
    --out /shared/gpt2-large/samples --workers 8 --device cuda
    && pccore job run --retries 3 --
    language distill /shared/gpt2-large/samples --states 4096 --epochs 40 --fresh 200000
    --out /shared/gpt2-large/hmm --workers 8 --device cuda'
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
              env: &environment
                - {name: HF_HOME, value: /models}
              resources:
                limits: {cpu: "8", memory: 64Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
                - {name: models, mountPath: /models}
                - {name: memory, mountPath: /dev/shm}
          volumes: &volumes
            - {name: shared, persistentVolumeClaim: {claimName: pccore-shared}}
            - {name: models, persistentVolumeClaim: {claimName: pccore-models}}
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
                env: *environment
                resources:
                  limits: {cpu: "32", memory: 160Gi, nvidia.com/gpu: 4}
                volumeMounts: *mounts
            volumes: *volumes
