"""`python -m nnpiv_core` is the `nnpiv` command."""

from nnpiv_core.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
