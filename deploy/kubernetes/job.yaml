# A Job that runs knndist, and the DaskCluster that it uses. Set the image, the job's arguments and
# the sizes, then run submit.sh, which makes the keys. Shared values are written once, at an & anchor.
#
# The operator's DaskJob does not fit: it cannot tell exit statuses apart or replace an evicted pod.
apiVersion: v1
kind: List
items:
  - apiVersion: batch/v1
    kind: Job
    metadata:
      name: &name knndist
    spec:
      # A new pod resumes from the last checkpoint.
      backoffLimit: 6
      podFailurePolicy:
        rules:
          - action: Ignore  # An eviction does not count against backoffLimit.
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          - action: FailJob  # Status 2 means bad input, which a retry cannot mend.
            onExitCodes: {containerName: job, operator: In, values: [2]}
      # Deleting the finished Job deletes the cluster, the Secret and the log.
      ttlSecondsAfterFinished: 300
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: &unprivileged
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes: &scratch
            - {name: scratch, emptyDir: {}}
          containers:
            - name: job
              image: &image registry.example.com/knndist:0.1.0
              command: [knndist]
              args:
                - classify
                - s3://bucket/train.zarr
                - s3://bucket/test.zarr
                - --out=s3://bucket/run
                - --workers=4  # as many as the replicas: the plan is made before all have joined
                - --scheduler=$(DASK_SCHEDULER_ADDRESS)
                - --dashboard=off  # its link would be of no use outside the scheduler's pod
              env:
                - &scheduler {name: DASK_SCHEDULER_ADDRESS, value: "tls://knndist-scheduler:8786"}
                # The scheduler's pod may start later, and giving up on it would be status 2.
                - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 30m}
              envFrom: &secrets
                - secretRef: {name: knndist-tls}
                - secretRef: {name: knndist-storage, optional: true}  # AWS_ACCESS_KEY_ID and the like
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {memory: 4Gi}
              securityContext: &locked
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts: &tmp
                - {name: scratch, mountPath: /tmp}
  - apiVersion: kubernetes.dask.org/v1
    kind: DaskCluster
    metadata:
      name: *name
    spec:
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *unprivileged
          volumes: *scratch
          containers:
            - name: worker
              image: *image
              command: [dask, worker]
              args:
                - $(DASK_SCHEDULER_ADDRESS)
                - --name=$(DASK_WORKER_NAME)
                - --host=$(POD_IP)
                - --nthreads=4
                - --memory-limit=8GiB
                - --no-nanny  # Kubernetes restarts it
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              env:
                - *scheduler
                - &own-address {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
                # The plan keeps within the limit, and Dask could free nothing by pausing.
                - {name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE, value: "False"}
                - {name: DASK_DISTRIBUTED__WORKER__HTTP__ROUTES, value: "[]"}
              envFrom: *secrets
              resources:
                limits: {cpu: "4", memory: 8Gi}
              securityContext: *locked
              volumeMounts: *tmp
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *unprivileged
          volumes: *scratch
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler]
              args:
                - --protocol=tls
                - --host=$(POD_IP)
                - --port=8786
                - --no-dashboard  # The preload serves it instead, behind a secret address.
                - --preload=knndist.cluster.dashboard
                - --dashboard-address=127.0.0.1:8787  # reached by kubectl port-forward
              env:
                - *own-address
                - {name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: "[]"}
                # The scheduler drops a frozen worker after one to two times this long.
                - {name: DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL, value: 25s}
              envFrom:
                - secretRef: {name: knndist-tls}
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 2Gi}
              securityContext: *locked
              volumeMounts: *tmp
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: knndist
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
