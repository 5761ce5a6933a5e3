"""`python -m liftzoo`."""

from liftzoo.cli import main

main()
