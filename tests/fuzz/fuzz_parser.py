"""Fuzzes the parser, the verifier and the printer. Any exception but a StepwellError is a fault.

PYTHONPATH=tests python tests/fuzz/fuzz_parser.py OUTPUT_FOLDER SECONDS SEED_PATH...
"""

import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["stepwell"]):
    import fuzzing


def main(output, seconds, *paths):
    faults, corpus = fuzzing.Faults(output, ".mlir"), Path(output, "corpus")
    corpus.mkdir(exist_ok=True)
    for number, text in enumerate(fuzzing.seeds(paths)):
        (corpus / f"seed{number}").write_text(text)

    def mutate(data, limit, seed):
        rng = random.Random(seed)
        if rng.random() < 0.1:
            return atheris.Mutate(data, limit)
        return fuzzing.mutate(data.decode(errors="replace"), rng).encode()[:limit]

    def attempt(data):
        try:
            fuzzing.read_back(data.decode(errors="replace"))
        except Exception as error:
            faults.add(fuzzing.describe(error), data)

    options = [f"-max_total_time={seconds}", "-max_len=12000", "-timeout=20", f"-artifact_prefix={output}/"]
    atheris.Setup([sys.argv[0], *options, str(corpus)], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
