# For `serve deploy serve.yaml`. Every node needs winnow, this folder and the model at these paths.
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 8000

applications:
  - name: winnow
    route_prefix: /
    import_path: winnow_serve:build
    runtime_env:
      env_vars:
        PYTHONPATH: /opt/winnow/integrations/ray_serve
    args:
      model: /models/model.onnx
      max_batch_size: 16
      batch_wait_s: 0.002
    deployments:
      - name: Model
        num_replicas: 2
        max_queued_requests: 1024 # Further ones get 503 at once.
        ray_actor_options:
          num_cpus: 1 # The session's threads.
          num_gpus: 0.5 # Its pool's limit follows. 0 runs on the CPU.
