"""`python -m graphgear`."""

from graphgear.cli import main

main()
