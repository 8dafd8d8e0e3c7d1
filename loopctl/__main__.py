"""`python -m loopctl`."""

from loopctl.cli.app import main

if __name__ == "__main__":
    main()
