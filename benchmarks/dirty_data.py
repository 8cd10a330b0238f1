"""The time and the peak private memory of `dedup` and `decontaminate` at two sizes, beside `sort -u`.

The corpora are generated, with five words on a side. A tenth of the pairs are copies, and the validation set has the
first sources in capitals. The default sizes need 8 GB under build/, which is freed afterwards.
"""

import resource
import subprocess
from itertools import islice
from pathlib import Path
from typing import Any

from harness import workloads
from harness.drivers.timing import Settings
from harness.results import note, parser_for, print_table, save
from harness.systems import System
from harness.text import generated

SCREENING = System("onthefly", "screening")
WORDS, VALID_LINES = 5, 2000
SORT = 'paste "$1" "$2" | LC_ALL=C sort --unique --parallel=1 --buffer-size=100M --temporary-directory="$3" | wc -l'


def dirty(base: Settings, folder: Path, pairs: int) -> Settings:
    [corpus] = generated(base, folder, pairs - pairs // 10, WORDS, new_share=0)["data"].values()
    files = {key: corpus[key] for key in ("path_src", "path_tgt")}
    for path in files.values():
        with open(path, "rb") as source, open(path, "ab") as target:
            target.writelines(islice(source, pairs // 10))
    with open(files["path_src"], encoding="utf-8") as source:
        valid = [line.strip().upper() for line in islice(source, min(VALID_LINES, pairs // 10))]
    return {"data": {"dirty": files, "valid": {"src": valid}}, "cache_dir": str(folder / "cache")}


def sort_unique(files: dict[str, str], folder: Path) -> tuple[int, float]:
    """The distinct pairs, and the CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    count = int(subprocess.check_output(["bash", "-o", "pipefail", "-c", SORT, "sort", *files.values(), folder]))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return count, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(pairs: int) -> dict[str, Any]:
    with workloads.scratch() as folder:
        note(f"Generating {pairs:,} pairs")
        settings = dirty(workloads.prepare("multi30k-bpe", folder), folder, pairs)
        note("Measuring")
        SCREENING.run("prepare", settings=settings)
        both = {"dedup": "pair", "decontaminate": True}
        results = {key: SCREENING.run("screen", settings=settings, keys={key: value}) for key, value in both.items()}
        results["both, from the cache"] = SCREENING.run("screen", settings=settings, keys=both)
        distinct, seconds = sort_unique(settings["data"]["dirty"], folder)
    if pairs - distinct != results["dedup"]["dropped"]:
        raise SystemExit(f"sort finds {pairs - distinct:,} copies, but dedup {results['dedup']['dropped']:,}.")
    return results | {"sort -u": {"seconds": seconds, "dropped": pairs - distinct}}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--pairs", nargs="+", type=int, default=[5_000_000, 50_000_000], help="the sizes")
    args = parser.parse_args()
    results = {pairs: measure(pairs) for pairs in args.pairs}
    print_table(
        [
            {
                "Work": work,
                "Pairs": f"{pairs:,}",
                "Dropped": f"{figures['dropped']:,}",
                "CPU seconds": f"{figures['seconds']:.2f}",
                "Peak private MB": f"{figures['megabytes']:.0f}" if "megabytes" in figures else "",
            }
            for pairs, works in results.items()
            for work, figures in works.items()
        ]
    )
    save("dirty_data", args, results)


if __name__ == "__main__":
    main()
