"""`python -m opdiff`, in a wheel."""

from _opdiff_command import main

main()
