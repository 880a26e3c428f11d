import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from wingspan.nets.isolation import threads

GUEST = """
import logging, multiprocessing, os, random, warnings
import numpy as np, sklearn.linear_model, torch

def settings():
    loggers = [logging.getLogger(name) for name in ("", "torch.onnx", "onnxscript", "onnx_ir")]
    return {
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
        "torch": (torch.get_num_threads(), torch.get_rng_state().tolist()),
        "filters": list(warnings.filters),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "levels": [logger.level for logger in loggers],
    }

x, y = np.random.default_rng(0).random((64, 32, 32), np.float32), np.arange(64) % 2
module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1024, 2))
before = settings()
from wingspan.nets import NetClassifier
NetClassifier(module, epochs=1, verbose=True).fit(x, y).to_onnx()
NetClassifier(epochs=1, n_jobs=2).fit(x, y)
print([name for name, value in settings().items() if value != before[name]])

def work():
    NetClassifier(epochs=1, n_jobs=2).fit(x, y).get_weights()

if hasattr(os, "fork"):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start(), child.join(60), child.kill()
    assert child.exitcode == 0
"""


def test_a_fit_changes_no_setting_and_another_finishes_in_a_forked_child():
    result = subprocess.run([sys.executable, "-c", GUEST], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "[]\n"), result.stderr


def test_a_thread_count_nests_and_reaches_no_other_thread():
    torch.set_num_threads(3)
    inside, leave = threading.Event(), threading.Event()

    def fit():
        with threads(2):
            with threads(1):
                inside.set()
                leave.wait()
            return torch.get_num_threads()

    with ThreadPoolExecutor(2) as pool:
        outer = pool.submit(fit)
        inside.wait()
        newcomer = pool.submit(torch.get_num_threads).result()
        leave.set()
    assert (outer.result(), newcomer, torch.get_num_threads()) == (2, 3, 3)


RANKS = """
import numpy as np, torch
from wingspan.nets import NetClassifier
from wingspan.nets.distributed import RankGroup

class Spare(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.unused = torch.nn.Linear(4, 2)

x = np.random.default_rng(0).normal(size=(60, 4))
y, codes = x[:, 0] > 0, np.digitize(x, [0])
torch.manual_seed(0)
for data, settings in [(x, {}), (codes, {"categorical": range(4)}), (x, {"architecture": Spare()})]:
    net = NetClassifier(epochs=2, early_stopping=True, **settings)
    alone = net.fit(data, y).predict_proba(data)
    with RankGroup().together():
        np.testing.assert_allclose(net.fit(data, y).predict_proba(data), alone, atol=2e-3)
"""


@pytest.mark.skipif(os.name == "nt", reason="torchrun needs libuv there.")
def test_two_ranks_train_networks_with_unused_parameters_as_one_process_does(tmp_path):
    (script := tmp_path / "ranks.py").write_text(RANKS)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = subprocess.run([*launcher, *local, script], capture_output=True, timeout=200)
    assert result.returncode == 0, result.stderr.decode()
