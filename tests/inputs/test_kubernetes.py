"""Pod files."""

from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from pilotage.core.errors import InputError
from pilotage.core.model.pod import File, Mount, Variable
from pilotage.core.model.resources import Resources
from pilotage.core.model.spec import Template
from pilotage.inputs.work import file_work

EXAMPLE = Path(__file__).resolve().parents[2] / "configs/examples/pod.yaml"
DATA = """
---
{kind: ConfigMap, metadata: {name: config}, data: {MODE: fast, run.sh: "echo $(A)"}, binaryData: {raw: /w==}}
---
{kind: Secret, metadata: {name: keys}, data: {TOKEN: czNjcmV0}, stringData: {USER: me}}
"""
AS_KUBECTL_PRINTS_IT = """
apiVersion: v1
kind: Pod
metadata: {generateName: step-, labels: {app: demo}, creationTimestamp: null}
spec:
  dnsPolicy: ClusterFirst
  securityContext: {}
  serviceAccountName: argo
  tolerations: [{effect: NoExecute, key: node.kubernetes.io/not-ready}]
  containers:
  - name: main
    image: quay.io/argoproj/argoexec:v3.5@sha256:00ff
    imagePullPolicy: IfNotPresent
    resources: {limits: {cpu: 1500m}}
    env:
    - {name: POD, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
    - {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
    - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
    - {name: GOMAXPROCS, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: "0"}}}
    volumeMounts: [{name: kube-api-access-x7, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]
  volumes:
  - name: kube-api-access-x7
    projected:
      sources: [{serviceAccountToken: {path: token}}, {configMap: {name: kube-root-ca.crt}}]
status: {phase: Pending}
"""


@pytest.fixture
def read(saved, options):
    return lambda text, **values: file_work(saved("pod.yaml", text), options(**values))


@pytest.fixture
def template(read):
    def make(main="", spec="", **values):
        containers = f"  containers:\n  - {{name: main, image: alpine, {main}}}"
        text = f"kind: Pod\nmetadata: {{name: p}}\nspec:\n{containers}\n  {spec}{DATA}"
        return read(text, **values).stages[0].template

    return make


def test_the_example_is_one_job_that_survives_the_wire(options):
    work = file_work(EXAMPLE, options())
    (stage,) = work.stages
    assert stage.template.program.pod.container_names() == ["init", "wait", "main"]
    assert (stage.template.needs.resources, stage.template.needs.time) == (Resources(600, 192 * 2**20), 600)
    assert msgpack.decode(msgpack.encode(stage.template), type=Template) == stage.template
    assert work.notices == ()


def test_what_has_no_meaning_is_named_in_one_notice(read):
    work = read(AS_KUBECTL_PRINTS_IT)
    (notice,) = work.notices
    assert notice == (
        "pod.yaml: left out, as they have no meaning here: status, dnsPolicy, serviceAccountName, "
        "tolerations, the service account's volume kube-api-access-x7, imagePullPolicy"
    )
    pod = work.stages[0].template.program.pod
    (main,) = pod.containers
    assert (main.image, main.mounts, pod.volumes) == (
        b"docker://quay.io/argoproj/argoexec@sha256:00ff",
        (),
        (),
    )
    assert [variable.value or variable.source for variable in main.env] == [b"step", b"demo", "node", b"2"]


def test_several_pods_are_several_jobs_and_paths_start_at_the_file(saved, options, tmp_path):
    pod = "{{kind: Pod, metadata: {{name: {}}}, spec: {{containers: [{{name: c, image: x.sif}}]}}}}"
    (tmp_path / "sub").mkdir()
    name = saved("sub/pods.yaml", f"kind: List\nitems: [{pod.format('a')}]\n---\n{pod.format('b')}")
    for given_image, image in [(None, "sub/x.sif"), ("mine.sif", "mine.sif")]:
        pods = [stage.template.program.pod for stage in file_work(name, options(image=given_image)).stages]
        assert [(pod.name, pod.containers[0].image) for pod in pods] == [
            (n, bytes(tmp_path / image)) for n in "ab"
        ]


def test_the_request_follows_kubernetes_rule(template):
    init = """initContainers:
  - {name: early, image: a, resources: {requests: {cpu: 2200m, memory: 1G}}}
  - {name: side, image: a, restartPolicy: Always, resources: {requests: {cpu: 0.5, memory: 1Gi}}}
  - {name: late, image: a, resources: {requests: {cpu: 2}}}"""
    main = """resources: {requests: {cpu: 1},
        limits: {cpu: 9, memory: 1e9, nvidia.com/gpu: 2, example.com/fpga: 1}}"""
    made = template(main, init)
    assert made.needs.resources == Resources(2500, 2**30 + 10**9, 2000, (("example.com/fpga", 1),))
    assert made.program.pod.mem_limit == 0


def test_memory_is_reserved_by_request_and_enforced_by_limit(template):
    made = template("resources: {requests: {memory: 1Mi}, limits: {memory: 1Gi}}")
    assert (made.needs.resources.mem, made.program.pod.mem_limit) == (2**20, 2**30)
    made = template(cpus=3, mem="2G")
    assert (made.needs.resources, made.program.pod.mem_limit) == (Resources(3000, 2**31), 2**31)


def test_variables_come_from_config_maps_and_secrets(template):
    main = """envFrom: [{secretRef: {name: keys}, prefix: K_},
        {configMapRef: {name: none, optional: true}}],
        env: [{name: A, value: 007}, {name: B, valueFrom: {configMapKeyRef: {name: config, key: MODE}}},
        {name: C, valueFrom: {secretKeyRef: {name: keys, key: none, optional: true}}}]"""
    made = template(main)
    assert made.program.pod.containers[0].env == (
        Variable(b"K_TOKEN", b"s3cret", "data"),
        Variable(b"K_USER", b"me", "data"),
        Variable(b"A", b"007"),
        Variable(b"B", b"fast", "data"),
    )
    assert "s3cret" not in repr(made)


def test_volumes_get_their_files_and_modes(template):
    spec = """volumes:
  - {name: a, configMap: {name: config, defaultMode: 0755, items: [{key: run.sh, path: bin/run}]}}
  - name: b
    projected:
      defaultMode: 256
      sources:
      - secret: {name: keys, items: [{key: TOKEN, path: token}]}
      - configMap: {name: config, items: [{key: raw, path: raw, mode: 0o600}]}
      - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}"""
    pod = template("volumeMounts: [{name: b, mountPath: /etc/x/, subPath: ./token}]", spec).program.pod
    assert [volume.files for volume in pod.volumes] == [
        (File(b"bin/run", b"echo $(A)", 0o755),),
        (File(b"token", b"s3cret", 0o400), File(b"raw", b"\xff", 0o600), File(b"name", b"p", 0o400)),
    ]
    assert pod.containers[0].mounts == (Mount("b", b"/etc/x", True, b"token"),)


@pytest.mark.parametrize(
    ("main", "spec", "message"),
    [
        ("comand: [a]", "", r"line 5: spec.containers\[0\].comand: unknown field .* did you mean 'command'"),
        ("command: echo hi", "", r"command: must be a list"),
        ("lifecycle: {postStart: {exec: {command: [a]}}}", "", r"\[0\].lifecycle: cannot be honoured"),
        ("securityContext: {privileged: true}", "", r"securityContext.privileged: cannot be honoured"),
        ("resources: {limits: {memory: 1GB}}", "", r"limits.memory: '1GB' is not a quantity"),
        ("resources: {limits: {memory: 512m}}", "", r"limits.memory: is under a kilobyte"),
        ("resources: {requests: {cpu: 2}, limits: {cpu: 1}}", "", r"requests.cpu: is more than its limit"),
        ("envFrom: [{secretRef: {name: other}}]", "", r"secretRef: the file has no Secret 'other'"),
        ("volumeMounts: [{name: v, mountPath: /v}]", "", r"volumeMounts\[0\].name: unknown volume 'v'"),
        ("volumeMounts: [{name: v, mountPath: /v, subPath: a/../..}]", "volumes: [{name: v}]", "leads out"),
        ("", "volumes: [{name: ../v}]", r"line 6: spec.volumes\[0\].name: '../v' is not a name"),
        ("", "volumes: [{name: v, secret: {secretName: keys, items: [{key: USER, path: /x}]}}]", "leads out"),
        ("", "volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]", "persistentVolumeClaim: cannot"),
        (
            "",
            "initContainers: [{name: main, image: a}]",
            r"'main' is also the name of spec.initContainers\[0\]",
        ),
        ("", "activeDeadlineSeconds: 0", "activeDeadlineSeconds: '0' is not a whole number"),
        ("", "\n---\nkind: Deployment", "kind: 'Deployment' cannot be run"),
        (
            "",
            "\n---\n{kind: Secret, metadata: {name: s}, data: {a: hunter2!}}",
            "data.a: is not valid base64$",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_path(template, main, spec, message):
    with pytest.raises(InputError, match=message):
        template(main, spec)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=max(150, settings().max_examples), suppress_health_check=list(HealthCheck))
@given(st.data())
def test_any_wrong_value_is_an_input_error(read, data):
    text = data.draw(st.sampled_from([EXAMPLE.read_text(), AS_KUBECTL_PRINTS_IT]))
    documents = list(yaml.load_all(text, yaml.CSafeLoader))
    spots = list(places(documents))
    holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    holder[key] = data.draw(
        st.sampled_from([None, "", "..", "\0", "-1", "1e99", [], [[]], ["x"], {}, {"x": "y"}])
    )
    try:
        (stage,) = read(yaml.dump_all(documents, Dumper=yaml.CSafeDumper)).stages
    except InputError as error:
        assert str(error).startswith("pod.yaml")
    else:
        assert msgpack.decode(msgpack.encode(stage.template), type=Template) == stage.template


@pytest.fixture
def annotated(read):
    def make(annotations, resources=None, **values):
        container = {"name": "main", "image": "alpine", "resources": resources}
        pod = {"kind": "Pod", "metadata": {"name": "p", "annotations": annotations}}
        return read(yaml.safe_dump(pod | {"spec": {"containers": [container]}}), **values)

    return make


def test_interlinks_annotations_are_honoured(annotated):
    work = annotated(
        {
            "slurm-job.vk.io/flags": "--gres=gpu:a100:1 -c 4 --mem=8G -t30 --nodes=1 -p long",
            "slurm-job.vk.io/pre-exec": "export MODE=exact",
            "job.vk.io/singularity-mounts": "--bind /tmp:/data -B/opt",
            "slurm-job.vk.io/singularity-options": "--nv --no-home",
            "example.org/owner": "me",
        },
        cpus=2,
    )
    needs, program = work.stages[0].template.needs, work.stages[0].template.program
    assert (needs.resources, needs.time) == (Resources(4000, 8 * 2**30, 1000), 1800)
    assert (program.setup, program.binds) == (b"export MODE=exact", (b"/tmp:/data", b"/opt"))
    assert program.pod.mem_limit == 8 * 2**30
    assert work.notices[0].endswith("no meaning here: Slurm's -p")


def test_a_pods_own_resources_come_before_its_annotations(annotated):
    work = annotated({"slurm-job.vk.io/flags": "-c 4 --mem-per-cpu 1G"}, {"limits": {"cpu": 2}})
    assert work.stages[0].template.needs.resources == Resources(2000, 4 * 2**30)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("flags", "--nodes=2", "--nodes 2 cannot be honoured"),
        ("flags", "--gres=fpga:1", "--gres fpga:1 is not honoured"),
        ("flags", "--mem lots", "mem: 'lots' is not a size"),
        ("mpi-flags", "true", "cannot be honoured"),
        ("singularity-options", "--fakeroot", "--fakeroot cannot be honoured"),
        ("singularity-mounts", "--bind $SCRATCH:/data", "no shell reads"),
    ],
)
def test_an_annotation_that_cannot_be_honoured_is_refused_by_name(annotated, name, value, cause):
    with pytest.raises(InputError, match=f"line 4: metadata.annotations.slurm-job.vk.io/{name}: {cause}"):
        annotated({f"slurm-job.vk.io/{name}": value})
