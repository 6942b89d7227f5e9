"""`python -m divergia` is the `divergia` command."""

from divergia.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
