"""What the command says on standard error."""

import sys


def say(message: str) -> None:
    print("fastnn:", *message.splitlines(), file=sys.stderr)
