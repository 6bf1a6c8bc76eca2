# A steady head and two spot machines of four GPUs, on AWS. Replace what is marked, then:
#   ray get-auth-token --generate > /dev/null
#   ray up cluster/launcher.yaml
#   ray dashboard cluster/launcher.yaml
cluster_name: pccore
max_workers: 2

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  image: example.com/pccore:0.1.0  # Replace: built from cluster/Dockerfile.
  container_name: pccore
  run_options:
    - --volume /shared:/shared
    - --env HF_HOME=/shared/huggingface
    - --ulimit nofile=65536:65536
  worker_run_options:
    - --gpus all

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It keeps the driver, and no worker.
    node_config:
      InstanceType: m6in.4xlarge
      ImageId: ami-00000000000000000  # Replace: Ubuntu with Docker, NVIDIA's driver and its container toolkit.
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  gpu:
    min_workers: 2  # A machine that is taken away is asked for again.
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g5.12xlarge
      ImageId: ami-00000000000000000  # Replace, as above.
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

initialization_commands:
  - sudo mkdir -p /shared
  # Replace: an NFS server, such as EFS, that user 1000 may write to.
  - mountpoint -q /shared || sudo mount -t nfs4 storage.example.com:/ /shared

setup_commands: []
head_setup_commands:
  - pip install boto3
worker_setup_commands: []

# `ray stop` ends every Ray process on a machine. These machines are the cluster's own.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
