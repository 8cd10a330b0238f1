import subprocess
import sys

CONFIG = """
cache_dir: ../cache
data:
  pairs: {path_src: en, path_tgt: de}
  mono: {path_src: de}
  valid: {path_tsv: valid.tsv}
"""


def cache(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "onthefly", "cache", *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout if status == 0 else done.stderr


def test_build_list_and_clean(desk):
    for name, content in {"data.yaml": CONFIG, "en": "a\nb\n", "de": "c\nd\n", "valid.tsv": "e\tf\n"}.items():
        desk.write(name, content)
    assert set(cache("build", "-config", "data.yaml").splitlines()) == {
        "pairs: 2 lines",
        "mono: 2 lines",
        "valid: 1 line",
    }
    assert [line.split()[1] for line in cache("list", "-config", "data.yaml").splitlines()] == [
        "de",
        "en",
        "valid.tsv",
        "in",
    ]
    running = desk.open(path_src="en")
    assert "Removed 2 of 3 files" in cache("clean", "-cache_dir", str(desk.cache))
    assert running.size == 2 and len(desk.cached()) == 1


def test_build_reports_a_faulty_corpus_without_a_traceback(desk):
    for name, content in {"data.yaml": CONFIG, "en": "a\nb\n", "de": "c\n", "valid.tsv": "e\tf\n"}.items():
        desk.write(name, content)
    message = cache("build", "-config", "data.yaml", status=2)
    assert "en has 2 lines but de has 1" in message and "Traceback" not in message


def test_the_default_cache_is_in_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache("list").split() == ["0B", "in", "all,", "in", f"{tmp_path}/onthefly/corpora"]
