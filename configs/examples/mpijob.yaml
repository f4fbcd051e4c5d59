# A Kubeflow MPIJob: the workers idle, and the launcher's mpirun starts two ranks in each of them.
# The image must hold the MPI and the program:
#     bin/pilotage run configs/examples/mpijob.yaml --image my-mpi.sif
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: allreduce
spec:
  slotsPerWorker: 2
  runPolicy:
    activeDeadlineSeconds: 600
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: ./my-mpi.sif
              command: [mpirun, -n, "4", /opt/allreduce]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: ./my-mpi.sif
              command: [/usr/sbin/sshd, -De]
              resources:
                requests: {cpu: 2}
