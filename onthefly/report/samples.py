"""Writing transformed examples to files, to look at them."""

import logging
from contextlib import ExitStack

from onthefly.buckets.pipeline import CHUNK_LINES, Pipeline
from onthefly.buckets.plan import Plan
from onthefly.chain.tally import Tally
from onthefly.chain.transform import Mode
from onthefly.files import expand, replacing
from onthefly.tokens.scheme import sides_of
from onthefly.wording import counted

log = logging.getLogger(__name__)


def write_samples(plan: Plan, mode: Mode = "train") -> None:
    """Write the first `n_sample` examples of each training corpus, from its first epoch, or all of them."""
    config = plan.config
    folder = expand(config.save_data or "run").parent / "sample"
    pipeline = Pipeline(plan, config.names("train"), mode, None if mode == "count" else plan.vocabs)
    for name in pipeline.chains:
        size, written = pipeline.size(name), 0
        wanted = config.n_sample if config.n_sample > 0 else None
        stem = folder / f"{name.replace('/', '_')}.sample"
        with ExitStack() as stack:
            files = {side: stack.enter_context(replacing(f"{stem}.{side}")) for side in sides_of(config.has_target)}
            for start in range(0, size, CHUNK_LINES):
                units, epochs = pipeline.draw(name, max(config.seed, 0), start, min(size, start + CHUNK_LINES))
                for chunk in pipeline.chunks(name, 0, max(config.seed, 0), units, epochs, Tally()):
                    count = len(chunk) if wanted is None else min(len(chunk), wanted - written)
                    for side, file in files.items():
                        rows = pipeline.symbols.tokens(chunk.side(side))[:count]
                        file.write("".join(" ".join(row).replace("\n", "\\n") + "\n" for row in rows).encode())
                    written += count
                if written == wanted:
                    break
        log.info('Wrote %s of corpus "%s" to %s.*', counted(written, "example"), name, stem)
