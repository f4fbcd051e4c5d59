# The variables that PyTorch's `init_process_group("nccl")` reads, made from a gang's. Try it with
#     bin/pilotage run configs/examples/rendezvous.yaml
# Put `python train.py` in place of the script, which only meets at that address and adds up the ranks.

jobs:
  train:
    gang:
      trainer:
        replicas: 3
        cpus: 0.5             # With `gpus: 1`, each member sees its own GPU as device 0.
        setup: |
          export MASTER_ADDR=$(awk '$1 == "trainer" && $2 == 0 {print $3}' "$PILOTAGE_HOSTFILE")
          export MASTER_PORT=$PILOTAGE_PORT
          export WORLD_SIZE=$(grep -c '^trainer ' "$PILOTAGE_HOSTFILE")
          export RANK=$PILOTAGE_RANK LOCAL_RANK=0
        run:
          - python3
          - -c
          - |
            import os, socket, time
            rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
            master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            if rank == 0:
                server = socket.create_server(master)
                print("world", size, "sum", sum(int(server.accept()[0].recv(16)) for _ in range(size - 1)))
            else:
                while (peer := socket.socket()).connect_ex(master):
                    time.sleep(0.1)
                peer.sendall(b"%d" % rank)
