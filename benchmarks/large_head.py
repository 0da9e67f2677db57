"""The peak memory of each CPU rank with a large face head, through a fit and its resuming."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WIDTH, SMALL_HEAD = 512, 1000
RANK = "import sys; from benchmarks.large_head import run_rank; run_rank(sys.argv[1:])"


def run_rank(args):
    from lit_tasks.cli import main

    main(args)
    print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}", flush=True)


def peak_bytes(identities, ranks, steps, folder):
    """The highest among the ranks of one launch."""
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]
    command += [f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1", sys.executable, "-c", RANK]
    command += ["fit", "--config=configs/face/ms1mv3_mobilefacenet.yaml", "--data.val_pairs=[]"]
    command += [f"--data.root=:noise:{identities}", "--data.batch_size=24"]
    command += ["--model.sample_rate=0.1", "--model.compile=false", "--trainer.accelerator=cpu"]
    command += [f"--trainer.devices={ranks}", f"--trainer.max_steps={steps}"]
    done = subprocess.run(
        [*command, f"--trainer.default_root_dir={folder}"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return max(int(word.split()[0]) for word in done.stdout.split("peak ")[1:])


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.large_head", description=__doc__)
    parser.add_argument("--identities", type=int, default=2_000_000)
    parser.add_argument("--ranks", type=int, default=4)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        small = peak_bytes(SMALL_HEAD, args.ranks, 3, Path(scratch, "small"))
        print(f"With {SMALL_HEAD:,} identities a rank takes {small / 1e9:.2f} GB.")
        # The centres and SGD's momentum, in fp32.
        share = 2 * 4 * WIDTH * args.identities / args.ranks
        for name, steps in (("A new run", 3), ("Resuming it", 6)):
            began = time.monotonic()
            more = peak_bytes(args.identities, args.ranks, steps, Path(scratch, "large")) - small
            print(
                f"{name} takes {more / 1e9:.2f} GB more, or {more / share:.2f} times a rank's "
                f"share of {share / 1e9:.2f} GB, in {time.monotonic() - began:.0f} s."
            )
        size = Path(scratch, "large/checkpoints/last.ckpt").stat().st_size
        print(f"last.ckpt has {size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
