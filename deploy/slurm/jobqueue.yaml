# For `knndist ... --cluster slurm`. Copy it to ~/.config/dask/, unless your site provides one.
jobqueue:
  slurm:
    cores: 16             # for each job
    memory: 32GB
    processes: 2
    walltime: "01:00:00"  # a job that ends is replaced
    queue: null
    account: null
    interface: null       # such as ib0; by default, the network that Slurm itself uses
    log-directory: logs
