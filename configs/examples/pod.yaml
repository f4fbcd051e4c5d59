# A pod in the shape that Argo Workflows gives its steps. With Apptainer on PATH:
#
#   pilotage run configs/examples/pod.yaml                       # fetches the image from Docker Hub
#   pilotage run configs/examples/pod.yaml --image busybox.sif   # uses a local one instead
#   pilotage logs 1 --container wait
#
# `init` stages a script. Then `wait` and `main` run together, and each needs the other alive.
apiVersion: v1
kind: Pod
metadata:
  name: greet
spec:
  restartPolicy: Never
  activeDeadlineSeconds: 600
  initContainers:
    - name: init
      image: busybox:1.36
      command: [cp, /config/step.sh, /var/run/argo/step.sh]
      volumeMounts:
        - {name: argo, mountPath: /var/run/argo}
        - {name: config, mountPath: /config}
  containers:
    - name: wait
      image: busybox:1.36
      command: [sh, -c]
      args:
        - |
          touch /var/run/argo/watching
          until [ -e /var/run/argo/result ]; do sleep 0.1; done
          echo "saved: $(cat /var/run/argo/result)"
          touch /var/run/argo/saved
      resources:
        requests: {cpu: 100m, memory: 64Mi}
      volumeMounts:
        - {name: argo, mountPath: /var/run/argo}
    - name: main
      image: busybox:1.36
      command: [sh, /var/run/argo/step.sh]
      args: ["$(GREETING), world"]
      env:
        - name: GREETING
          valueFrom:
            configMapKeyRef: {name: step, key: greeting}
      resources:
        requests: {cpu: 500m, memory: 128Mi}
      volumeMounts:
        - {name: argo, mountPath: /var/run/argo}
  volumes:
    - name: argo
      emptyDir: {}
    - name: config
      configMap: {name: step}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: step
data:
  greeting: Hello
  step.sh: |
    cd /var/run/argo
    until [ -e watching ]; do sleep 0.1; done
    echo "$1" | tee draft
    mv draft result
    until [ -e saved ]; do sleep 0.1; done
