import subprocess
import sys

CALLER = """
from headrace.kernels.jit import kernel
from toy.callee import answer

@kernel
def ask():
    return answer()
"""
CALLEE = """
from headrace.kernels.jit import inline

@inline
def answer():
    return {}
"""
ASK = "from toy.caller import ask; print(ask(), len(ask.stats.cache_hits))"


def test_a_cached_kernel_is_compiled_again_when_its_callee_changes(tmp_path):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/caller.py").write_text(CALLER)

    def answer_and_cache_hits(answer):
        (tmp_path / "toy/callee.py").write_text(CALLEE.format(answer))
        return subprocess.check_output([sys.executable, "-c", ASK], cwd=tmp_path, text=True).split()

    assert answer_and_cache_hits(1) == ["1", "0"]
    assert answer_and_cache_hits(1) == ["1", "1"]
    assert answer_and_cache_hits(22) == ["22", "0"]


def test_a_cache_that_names_a_removed_type_is_ignored(tmp_path):
    (tmp_path / "toy").mkdir()
    source = """
from collections import namedtuple
from headrace.kernels.jit import kernel

Pair = {0} = namedtuple("{0}", "left right")

@kernel
def add(pair):
    return pair.left + pair.right
"""
    ask = "from toy.adding import add, Pair; print(add(Pair(1, 2)))"
    for name in "Old", "Renamed":
        (tmp_path / "toy/adding.py").write_text(source.format(name))
        assert subprocess.check_output([sys.executable, "-c", ask], cwd=tmp_path) == b"3\n"
