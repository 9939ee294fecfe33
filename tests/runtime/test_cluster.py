"""A real Dask scheduler and two worker processes, on the loopback interface alone."""

import shutil
import socket
import time
from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli.container import dumps
from nncli.datasets import DataSetRun, InferenceJob, find_files
from nncli.datasets.inference import InputFile
from nncli.devices.discovery import source_of
from nncli.errors import BadData, UnavailableDevice
from nncli.runtime.workers import open_workers
from tests.cli.harness import cli_json
from tests.runtime import jobs

distributed = pytest.importorskip("distributed")

SAMPLES = Path(__file__).parents[2] / "samples"
LOOPBACK = "127.0.0.1"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # Without a dashboard, Dask still serves a health page; that too must stay on loopback.
    no_dashboard = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host=LOOPBACK,
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs=no_dashboard,
        local_directory=str(tmp_path_factory.mktemp("dask")),
    ) as cluster:
        yield cluster


def test_no_result_is_lost_when_a_worker_is_killed_midway(cluster, tmp_path):
    model = nncli.load(SAMPLES / "digits.nnm")
    images = np.random.default_rng(0).integers(0, 256, (60, 1, 8, 8, 1), np.uint8)
    (tmp_path / "data").mkdir()
    for number, image in enumerate(images):
        np.save(tmp_path / "data" / f"{number:02}.npy", image)
    data = find_files(str(tmp_path / "data"), tmp_path / "out")
    inference = InferenceJob(dumps(model), [source_of("nnapi-reference")])
    victim = next(iter(cluster.workers.values())).process.process
    records = []

    def on_record(record):
        records.append(record)
        if len(records) == 20:
            assert victim.is_alive()
            victim._process.kill()

    with DataSetRun.open(data, inference, tmp_path / "out") as run:
        run.finish(on_record, cluster=cluster.scheduler_address)

    while victim.exitcode is None:
        time.sleep(0.05)
    assert victim.exitcode != 0
    assert [(record.name, record.error) for record in records] == [(n, None) for n in data.names]
    compiled = nncli.compile(model, ["nnapi-reference"])
    for name, image in zip(data.names, images, strict=True):
        with np.load(tmp_path / "out" / f"{name}.npz") as saved:
            assert (saved["probabilities"] == compiled.run([image])["probabilities"]).all()


def test_workers_need_none_of_the_clients_files(cluster, tmp_path, monkeypatch):
    """The client's paths are relative, so the workers, which run elsewhere, cannot open them."""
    shutil.copytree(SAMPLES / "specs", tmp_path / "specs")
    shutil.copy(SAMPLES / "profiles" / "toy-gpu.toml", tmp_path)
    monkeypatch.chdir(tmp_path)
    arguments = "test", "specs", "-k", "max_pool", "--device", "toy-gpu.toml"
    remote, local = (
        cli_json(*arguments, "--cluster", cluster.scheduler_address),
        cli_json(*arguments),
    )
    assert remote["passed"] > 0
    assert remote["operations"] == local["operations"]


def test_a_data_file_travels_with_its_item(cluster, tmp_path):
    inference = InferenceJob(
        dumps(nncli.load(SAMPLES / "digits.nnm")),
        [source_of("nnapi-reference")],
        scores="probabilities",
    )
    sample = InputFile("digit.png", tmp_path / "absent.png", (SAMPLES / "digit.png").read_bytes())
    with open_workers(inference.set_up, cluster=cluster.scheduler_address) as workers:
        assert workers.call(sample).top[0][0] == 7


def test_a_crash_costs_the_cluster_no_worker(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        before = client.nthreads()
        with open_workers(jobs.set_up, cluster=cluster.scheduler_address) as workers:
            first, crash, last = (result for _, result in workers.map([1, "segfault", 2]))
        assert (first, crash.kind, last) == (2, "crash", 4)
        assert client.nthreads() == before


def test_a_failed_set_up_is_raised(cluster):
    with (
        pytest.raises(BadData, match="no such thing"),
        open_workers(jobs.refuse, cluster=cluster.scheduler_address) as workers,
    ):
        workers.call(1)


def test_a_scheduler_that_is_not_there(monkeypatch):
    monkeypatch.setattr("nncli.runtime.workers.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as reserved:  # bound, so that no one else has the port, but not listening
        reserved.bind((LOOPBACK, 0))
        address = f"tcp://{LOOPBACK}:{reserved.getsockname()[1]}"
        with (
            pytest.raises(UnavailableDevice, match="the Dask cluster at"),
            open_workers(jobs.set_up, cluster=address),
        ):
            pass
