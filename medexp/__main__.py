"""`python -m medexp`."""

from medexp.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
