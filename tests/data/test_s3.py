"""Stores on a real S3 server. Every client has a made-up key and a loopback endpoint."""

import json
import os
import pickle
import sys
import traceback
import uuid
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from obstore.store import S3Store
from torch.utils.data import DataLoader

import fusion_engine as fe
from benchmarks.s3_server import BUCKET, KEY, SECRET, Relay, pointed_at
from fusion_engine.basics.errors import DataError
from fusion_engine.cli import main
from fusion_engine.components.importing import import_data, open_data
from fusion_engine.data.s3 import client
from fusion_engine.data.s3.address import as_place
from fusion_engine.data.store import chunks, streaming, uploading
from tests.data.test_store import assert_same, copied_by_zarr

ROWS = 60


@pytest.fixture(autouse=True)
def relay(s3_port, monkeypatch):
    if not s3_port:
        pytest.skip("SeaweedFS is not installed; .ci/tools does it")
    monkeypatch.setattr(streaming, "_SMALL_VIEW_BYTES", 0)
    monkeypatch.setattr(streaming, "_GAP_BYTES", 0)
    with Relay(s3_port) as relay, pointed_at(relay.port):
        yield relay


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    random = np.random.default_rng(0)
    views = {
        "rgb": random.integers(0, 256, (ROWS, 32, 32, 3), np.uint8),
        "/imu é": random.normal(size=(ROWS, 90)),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", 3000)
        patch.setattr(chunks, "SHARD_BYTES", 35_000)
        path = tmp_path_factory.mktemp("store") / "data.zarr"
        return fe.write_store(path, views, ["cat", "émeu"] * (ROWS // 2), groups=np.arange(ROWS) // 10)


@pytest.fixture
def address():
    return f"s3://{BUCKET}/{uuid.uuid4().hex}/my data.zarr"


@pytest.fixture
def remote(local, address):
    return import_data(local.info["path"], address)


@pytest.fixture
def objects(address, relay):
    """Another tool's view of the address."""
    return S3Store(BUCKET, prefix=as_place(address).key, client_options={"allow_http": True})


def names(objects):
    return sorted(entry["path"] for entry in objects.list().collect())


def test_any_reads_give_what_the_disk_gives(local, remote, address):
    assert remote.info == local.info | {"path": address}
    runs = st.builds(range, st.integers(0, ROWS), st.integers(0, ROWS)).map(list)

    @settings(max_examples=12, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.integers(0, ROWS - 1), max_size=20) | runs, st.integers(1, 6))
    def check(rows, pieces):
        for name, view in local.views.items():
            for piece in np.array_split(np.array(rows, int), pieces):
                np.testing.assert_array_equal(remote.views[name].read(piece), view.read(piece), strict=True)

    check()
    assert_same(remote, local)


def test_zarr_reads_an_upload(local, remote, objects):
    root = zarr.open_group(zarr.storage.ObjectStore(objects, read_only=True), mode="r")
    np.testing.assert_array_equal(root["views/rgb"][:], local.views["rgb"])


def test_a_row_costs_one_request_and_a_pass_in_order_one_for_each_shard(remote, relay):
    view = remote.views["rgb"]
    view[[0, 40]]
    relay.requests.clear()
    view[[2, 3, 4, 41]]
    assert len(relay.requests) == 2
    for row in range(ROWS):
        view[row]
    assert len(relay.requests) == 2 + 2 + -(-ROWS // view.source.shard_rows)


def test_a_small_view_is_fetched_once(local, address, relay, monkeypatch):
    monkeypatch.setattr(streaming, "_SMALL_VIEW_BYTES", 1 << 20)
    store = import_data(local.info["path"], address)
    [view[:] for view in store.views.values()]
    relay.requests.clear()
    assert_same(store, local)
    assert relay.requests == []


@pytest.mark.parametrize("passed_bytes", [0, 30, 800])
def test_dropped_connections_are_tried_again(local, address, relay, passed_bytes):
    kinds = ["list-type", "PUT .*/c/2", "GET .*/c/2", "GET .*targets/c"]

    def cut_the_first_of_each_kind(line):
        met = [kind for kind in kinds if all(part in line for part in kind.split(".*"))]
        return (kinds.remove(met[0]) or passed_bytes) if met else None

    relay.cut = cut_the_first_of_each_kind
    assert_same(import_data(local.info["path"], address), local)
    assert kinds == []


def test_a_server_that_stays_away_is_not_taken_for_damage(local, remote, relay, monkeypatch):
    monkeypatch.setattr(client.client_for(BUCKET), "_patience_s", 0)
    relay.cut = lambda line: 0
    with pytest.raises(DataError, match="can't be reached") as caught:
        remote.views["rgb"][0]
    assert "damaged" not in str(caught.value)
    relay.cut = lambda line: None
    assert_same(remote, local)


@pytest.mark.parametrize(
    ("name", "damage", "named"),
    [
        ("views/rgb/c/1/0/0/0", lambda content: content[:9] + bytes([content[9] ^ 1]) + content[10:], "rgb"),
        ("views/rgb/c/1/0/0/0", lambda content: content[:-3], "rgb"),
        ("views/%2Fimu%20%C3%A9/c/0/0", lambda content: b"", "/imu é"),
        ("targets/c/0", lambda content: content[1:], "targets"),
    ],
)
def test_damage_names_the_view(remote, address, objects, name, damage, named):
    objects.put(name, damage(bytes(objects.get(name).bytes())))
    with pytest.raises(DataError, match=f'"{named}" is lost or damaged'):
        [view[:] for view in fe.open_store(address).views.values()]


@pytest.mark.parametrize("name", ["views/rgb/c/4/0/0/0", "views/rgb/zarr.json", "present/rgb/c/0"])
def test_half_a_copy_by_another_tool_does_not_open(remote, address, objects, name):
    objects.delete(name)
    with pytest.raises(DataError, match='"rgb" is lost or damaged'):
        fe.open_store(address)


def stop_after(count):
    def progress(task, done, total):
        if task == "Uploading" and done == count:
            raise KeyboardInterrupt

    return progress


def test_an_interrupted_import_never_opens_and_goes_on(tmp_path, address, objects, relay, monkeypatch):
    monkeypatch.setattr(uploading, "_FILES_AT_ONCE", 1)
    monkeypatch.setenv("FUSION_ENGINE_CACHE", str(tmp_path / "cache"))
    fe.write_store(address, {"old": np.ones((2, 2))})
    np.savez(tmp_path / "a.npz", x=(values := np.arange(40.0).reshape(20, 2) ** 2), y=np.arange(20) % 2)
    with pytest.raises(KeyboardInterrupt):
        import_data(tmp_path / "a.npz", address, overwrite=True, progress=stop_after(3))
    with pytest.raises(DataError, match="not finished"):
        fe.open_store(address)
    assert "zarr.json" not in names(objects)
    relay.requests.clear()
    np.testing.assert_array_equal(import_data(tmp_path / "a.npz", address).views["x"], values)
    assert not [line for line in relay.requests if line.startswith("PUT") and "classes/c" in line]
    assert not [name for name in names(objects) if "old" in name or "unfinished" in name]
    assert not list(tmp_path.glob("cache/uploads/*.zarr"))


def test_of_two_uploads_at_once_the_later_wins_whole(local, address, monkeypatch):
    monkeypatch.setattr(uploading, "_FILES_AT_ONCE", 1)
    other = {"rgb": np.ones((2, 32, 32, 3), np.uint8)}

    def interfere(task, done, total):
        if done == total:
            fe.write_store(address, other)

    with pytest.raises(DataError, match=r"Another process|changed"):
        import_data(local.info["path"], address, progress=interfere)
    np.testing.assert_array_equal(fe.open_store(address).views["rgb"], other["rgb"])


def test_only_a_store_is_replaced_and_its_readers_notice(local, remote, address, objects):
    other = {"rgb": 255 - local.views["rgb"][:]}
    objects.put("notes.txt", b"mine")
    with pytest.raises(DataError, match="--overwrite"):
        fe.write_store(address, other)
    with pytest.raises(DataError, match="never replaced"):
        fe.write_store(address.rpartition("/")[0], other, overwrite=True)
    remote.views["rgb"][0]
    assert list(fe.write_store(address, other, overwrite=True).views) == ["rgb"]
    assert "notes.txt" in names(objects)
    with pytest.raises(DataError, match="changed since"):
        remote.views["rgb"][1]


def test_a_copy_by_zarr_and_a_store_of_format_1_open(local, address, tmp_path):
    assert_same(import_data(copied_by_zarr(local.info["path"], tmp_path / "c", "version 2"), address), local)
    old = Path(__file__).parents[1] / "fixtures/format_1/store.zarr"
    assert_same(import_data(old, f"{address}1"), fe.open_store(old))


def test_stores_on_s3_are_sources_too(local, remote, address, tmp_path):
    assert_same(open_data(address, limit=20), open_data(local.info["path"], limit=20))
    assert len(import_data([address, local.info["path"]], tmp_path / "both")) == 2 * ROWS


@pytest.mark.timeout(60)
@pytest.mark.filterwarnings("ignore:.*(fork|worker).*")
def test_it_pickles_without_credentials_and_forked_workers_read_it(local, remote):
    remote.views["rgb"][:]
    assert SECRET.encode() not in pickle.dumps(remote)
    assert_same(pickle.loads(pickle.dumps(remote)), local)
    loader = DataLoader(remote.views["rgb"], batch_size=7, num_workers=1, multiprocessing_context="fork")
    np.testing.assert_array_equal(np.concatenate(list(loader)), local.views["rgb"])


def test_the_commands_give_what_they_give_from_disk(address, tmp_path, monkeypatch, capsys):
    def cli(*words, status=0):
        assert main(list(words)) == status, capsys.readouterr().err
        return capsys.readouterr()[bool(status)]

    monkeypatch.chdir(tmp_path)
    random, labels = np.random.default_rng(0), np.arange(90) % 3
    np.savez(
        "a.npz", y=labels, **{name: 2 * np.eye(3)[labels] + random.normal(size=(90, 3)) for name in "ab"}
    )
    Path("p.yaml").write_text(f"learner: kernel\ndata: {address}")
    assert address in cli("import", "a.npz", address)
    assert json.loads(cli("inspect", address, "--json"))["samples"] == 90
    cli("run", "p.yaml", "--out", "far")
    cli("run", "p.yaml", "--out", "near", "--data", "a.npz")
    assert Path("far/predictions.csv").read_text() == Path("near/predictions.csv").read_text()
    assert f"path: {address}" in Path("far/pipeline.yaml").read_text()
    assert cli("predict", "far", address) == cli("predict", "near", "a.npz")
    scores = json.loads(cli("evaluate", "far", address, "--json"))["test"]
    assert scores == json.loads(Path("near/metrics.json").read_text())["test"]
    for file in Path("far").iterdir():
        assert not any(word.encode() in file.read_bytes() for word in (KEY, SECRET))
    for command in (["run", "p.yaml"], ["predict", "far", address], ["monitor", "far", address]):
        assert "only stores" in cli(*command, "--out", f"s3://{BUCKET}/runs/a", status=2)
    assert not Path("s3:").exists()


@pytest.mark.parametrize(
    ("where", "variables", "said"),
    [
        (f"s3://{BUCKET}/nothing", {}, "holds no store"),
        ("s3://absent/a", {}, "no such bucket"),
        (f"s3://{BUCKET}/a", {"AWS_SECRET_ACCESS_KEY": f"{SECRET}-wrong"}, "refused .SignatureDoesNotMatch"),
        (f"s3://{BUCKET}/a", {"AWS_ACCESS_KEY_ID": f"{KEY}-wrong"}, "refused .InvalidAccessKeyId"),
        (f"s3://{BUCKET}/a", {"AWS_TIMEOUT": "soon"}, "not valid"),
        (f"s3://{KEY}:{SECRET}/x@{BUCKET}/a", {}, "s3://BUCKET/KEY"),
        (f"s3://{BUCKET}/a?secret={SECRET}", {}, "s3://BUCKET/KEY"),
        ("gs://bucket/a", {}, "gs:// is not supported"),
    ],
)
def test_mistakes_are_named_without_credentials(where, variables, said):
    os.environ.update(variables)
    with pytest.raises(DataError, match=said) as caught:
        fe.open_store(where)
    assert "made-up" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_obstore_is_named(address, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    client._client.cache_clear()
    with pytest.raises(DataError, match="pip install obstore"):
        fe.open_store(address)
