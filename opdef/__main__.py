"""`python -m opdef`."""

from opdef.cli import main

if __name__ == "__main__":
    main()
