import socket
import subprocess
import sys

import jax
import numpy as np

import swdjax

PROGRAM = """
import sys
import jax
import numpy as np

out, devices, *cluster = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", int(devices))
if cluster:
    jax.distributed.initialize(cluster[0], 2, int(cluster[1]), cluster_detection_method="deactivate")
import swdjax

mesh = jax.make_mesh((2, jax.device_count() // 2), ("a", "b")) if jax.device_count() > 1 else None
key, options = jax.random.key(0), {"n_resamples": 31, "mesh": mesh}
x, y = np.random.default_rng(0).normal(size=(2, 20, 7))
np.save(out, [
    swdjax.bootstrap(key, x[:, :2], 0.7, **options).distribution,
    swdjax.two_sample_test(key, x, y, 0, **options).null_distribution,
    jax.jit(lambda x: swdjax.bootstrap(key, x, 0.7, **options))(x[:, 0]).distribution,
])
"""


def run(folder, *commands):
    """Start the program once for each list of arguments, all at once, and give what each saved."""
    paths = [folder / f"{k}.npy" for k in range(len(commands))]
    processes = [
        subprocess.Popen([sys.executable, "-c", PROGRAM, path, *arguments])
        for path, arguments in zip(paths, commands, strict=True)
    ]
    try:
        assert not any(process.wait(timeout=900) for process in processes)
    finally:
        for process in processes:
            process.kill()
    return [np.load(path) for path in paths]


def test_devices_and_processes_give_the_same_replicates(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    one, four = run(tmp_path, ["1"], ["4"])
    for other in [four, *run(tmp_path, ["1", address, "0"], ["1", address, "1"])]:
        np.testing.assert_allclose(other, one, rtol=1e-4)


def test_the_chunks_of_an_accelerator_change_only_rounding(monkeypatch):
    key, (x, y) = jax.random.key(0), np.random.default_rng(0).normal(size=(2, 20_000, 7))

    def figures(backend):
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        jax.clear_caches()
        return [
            *jax.value_and_grad(swdjax.distance)(x[:, :1], y[:, :1] + 1, 0.5),
            *jax.value_and_grad(swdjax.distance)(x[:, :2], y[:, :2] + 1, 0.5),
            swdjax.bootstrap(key, x[:, :2], 0.5, n_resamples=300).distribution,
            swdjax.two_sample_test(key, x[:150], y[:150], 1.5).pvalue,
        ]

    for found, expected in zip(figures("gpu"), figures("cpu"), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-3 * np.abs(expected).max())
